//! Writing a file so that it is either whole or untouched.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{Error, Result};

/// Writes beside `path`, then renames over it. A device or a pipe is written directly.
///
/// # Errors
/// [`Error::Io`], with any file at `path` as it was.
pub fn write_file(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &fs::File| {
        let mut out = BufWriter::new(file);
        content(&mut out)?;
        out.flush()
    };
    let write = || {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return fill(&fs::File::create(path)?);
        }
        // A link stays a link: the file behind it is replaced.
        let target = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
        let folder = target.parent().unwrap_or(&target);
        let temporary =
            tempfile::Builder::new().prefix(".downslope-").make_in(folder, |path| fs::File::create_new(path))?;
        if let Some(metadata) = existing {
            temporary.as_file().set_permissions(metadata.permissions())?;
        }
        fill(temporary.as_file())?;
        temporary.as_file().sync_all()?;
        temporary.persist(target).map(drop).map_err(io::Error::from)
    };
    write().map_err(Error::writing(path))
}
