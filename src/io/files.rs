//! The files of one job: folders are listed, and the `name=value` parts of paths are noted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::{DirEntry, WalkDir};

use super::names::tidy;
use crate::{Error, Result};

/// The name that Hive, and every writer after it, gives the folder of the rows whose key is null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// One or more files, in the order in which they are read.
pub(super) struct Files {
    pub paths: Vec<PathBuf>,
    /// Each partition key that all the paths have, with its value in each. A null is empty.
    pub partitions: BTreeMap<String, Vec<String>>,
}

impl Files {
    /// The files that `paths` name, and those inside any of them that is a folder.
    pub fn list(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            files.extend(if path != "-" && path.is_dir() { files_in(path)? } else { vec![path.to_owned()] });
        }
        if files.is_empty() {
            return Err(Error::input("no file was given", "name one"));
        }
        let mut partitions: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (key, value) in files.iter().flat_map(|path| partition_of(path)) {
            partitions.entry(key).or_default().push(value);
        }
        partitions.retain(|_, values| values.len() == files.len());
        Ok(Self { paths: files, partitions })
    }
}

/// The data files below `folder`. Writers keep their logs and checksums under names that start with `_` or `.`.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join("_delta_log").exists() {
        let problem = format!("{} is a Delta Lake table, whose files may hold deleted rows", folder.display());
        return Err(Error::input(problem, "export it as plain Parquet"));
    }
    let is_data = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !name.starts_with(['_', '.']) || name.contains('=') && entry.file_type().is_dir()
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_key(natural_order).into_iter().filter_entry(is_data) {
        let entry = entry.map_err(|cause| Error::reading(folder)(cause.into()))?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        return Err(Error::input(format!("the folder {} has no data files", folder.display()), "name a file"));
    }
    Ok(files)
}

/// A sort key that puts `part.2` before `part.10`, so that rows keep the order in which they were written.
fn natural_order(entry: &DirEntry) -> Vec<(usize, Vec<u8>)> {
    let runs = entry.file_name().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())).collect()
}

/// The keys and values that the folders of `path` spell out.
fn partition_of(path: &Path) -> BTreeMap<String, String> {
    let decoded = |text: &str| tidy(&percent_decode_str(text).decode_utf8_lossy());
    let pairs = path.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    let named = pairs.filter(|(key, _)| !key.is_empty());
    named.map(|(key, value)| (decoded(key), decoded(if value == NULL_PARTITION { "" } else { value }))).collect()
}
