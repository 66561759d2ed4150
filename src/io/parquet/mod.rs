//! Parquet files, with their columns decoded side by side.

mod column;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use column::{ColumnDecoder, Meaning};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::content::Content;
use super::names::tidy;
use super::source::Reading;
use super::table::{Batch, Kind, Sink, Table, Want};
use crate::data::Conventions;
use crate::threads::Threads;
use crate::{Error, Result};

/// The cells of one batch.
const BATCH_CELLS: usize = 1 << 18;

pub(super) struct Parquet {
    reader: SerializedFileReader<Bytes>,
    content: Content,
    label: String,
    names: Vec<String>,
    /// For each of those, its place among the file's columns.
    leaves: Vec<usize>,
    /// What pandas noted of each column's type, which Parquet's own types do not all show.
    pandas_types: HashMap<String, PandasColumn>,
    conventions: Conventions,
    threads: Threads,
}

#[derive(serde::Deserialize)]
struct PandasColumn {
    field_name: String,
    pandas_type: String,
    numpy_type: String,
}

fn pandas_types(reader: &SerializedFileReader<Bytes>) -> Option<HashMap<String, PandasColumn>> {
    let note = reader.metadata().file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
    let mut note: serde_json::Value = serde_json::from_str(note.value.as_ref()?).ok()?;
    let columns: Vec<PandasColumn> = serde_json::from_value(note.get_mut("columns")?.take()).ok()?;
    Some(columns.into_iter().map(|column| (tidy(&column.field_name), column)).collect())
}

/// Runs a call into the Parquet library, which panics on some damaged files.
fn checked<T>(label: &str, call: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let damaged = |cause: &dyn std::fmt::Display| {
        Error::input(format!("{label} is damaged: {cause}"), "write or copy the file again")
    };
    catch_unwind(AssertUnwindSafe(call)).map_err(|_| damaged(&"it cannot be decoded"))?.map_err(|cause| damaged(&cause))
}

impl Parquet {
    pub fn new(content: Content, label: &str, reading: &Reading<'_>) -> Result<Self> {
        let reader = checked(label, || SerializedFileReader::new(Bytes::from_owner(content.clone())))?;
        let schema = reader.metadata().file_metadata().schema_descr();
        // A list goes by the name of its root; a field of a struct, by its path.
        let name = |leaf: usize| match schema.column(leaf) {
            column if column.max_rep_level() > 0 => tidy(&column.path().parts()[0]),
            column => tidy(&column.path().string()),
        };
        let mut columns: Vec<(usize, String)> = (0..schema.num_columns()).map(|leaf| (leaf, name(leaf))).collect();
        columns.dedup_by(|later, first| later.1 == first.1 && schema.column(later.0).max_rep_level() > 0);
        // pandas stores its index last; other formats have it first.
        columns.sort_by_key(|(_, name)| name != "__index_level_0__");
        let (leaves, names) = columns.into_iter().unzip();
        Ok(Self {
            pandas_types: pandas_types(&reader).unwrap_or_default(),
            reader,
            content,
            label: label.into(),
            names,
            leaves,
            conventions: reading.conventions.clone(),
            threads: reading.threads,
        })
    }

    fn meaning(&self, column: usize) -> Result<Meaning> {
        let descriptor = self.reader.metadata().file_metadata().schema_descr().column(self.leaves[column]);
        let per_second = match self.pandas_types.get(&self.names[column]).map(|noted| noted.numpy_type.as_str()) {
            Some("timedelta64[ms]") => Some(1e3),
            Some("timedelta64[us]") => Some(1e6),
            Some("timedelta64[ns]") => Some(1e9),
            _ => None,
        };
        per_second.map(Meaning::Number).or(Meaning::of(&descriptor)).ok_or_else(|| {
            let name = &self.names[column];
            let problem = format!("{}, column {name:?}: its values are not single numbers, dates or texts", self.label);
            Error::input(problem, format!("pass --ignore {name}"))
        })
    }

    fn row_group(&self, group: usize, first_row: usize, wants: &[Want], sink: Sink<'_>) -> Result<usize> {
        let reader = checked(&self.label, || self.reader.get_row_group(group))?;
        let open = |want: &Want| {
            let leaf = self.leaves[want.column];
            let values = checked(&self.label, || reader.get_column_reader(leaf))?;
            Ok(ColumnDecoder::new(
                values,
                reader.metadata().column(leaf).column_descr(),
                self.meaning(want.column)?,
                want.kind,
            ))
        };
        let mut decoders: Vec<ColumnDecoder> = wants.iter().map(open).collect::<Result<_>>()?;
        let (rows, height) = (reader.metadata().num_rows().max(0) as usize, (BATCH_CELLS / wants.len()).max(256));
        for first in (0..rows).step_by(height) {
            let count = height.min(rows - first);
            let decoded = self.threads.map(decoders.iter_mut().enumerate(), |(index, decoder)| {
                checked(&self.label, || decoder.decode(count, index, &self.conventions))
            });
            let mut batch = Batch { cells: vec![0.0; count * wants.len()], ..Batch::default() };
            for (decoded, want) in decoded.into_iter().zip(wants) {
                let (texts, gaps) = decoded?.map_err(|(row, problem)| {
                    let name = &self.names[want.column];
                    let problem =
                        format!("{} row {}, column {name:?}: {problem}", self.label, first_row + first + row + 1);
                    Error::input(problem, format!("fix the value, or pass --ignore {name}"))
                })?;
                batch.texts.push(texts);
                batch.gaps.extend(gaps.into_list());
            }
            let columns: Vec<&[f64]> = decoders.iter().map(ColumnDecoder::cells).collect();
            self.threads.map(batch.cells.chunks_mut(256 * wants.len()).enumerate(), |(chunk, cells)| {
                for (row, cells) in (256 * chunk..).zip(cells.chunks_mut(wants.len())) {
                    cells.iter_mut().zip(&columns).for_each(|(cell, column)| *cell = column[row]);
                }
            });
            self.content.release();
            sink(batch)?;
        }
        Ok(rows)
    }
}

impl Table for Parquet {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn description(&self) -> String {
        "Parquet".into()
    }

    fn has_index_column(&self) -> bool {
        self.names.first().is_some_and(|name| name == "__index_level_0__")
    }

    fn kind(&self, column: usize) -> Result<Kind> {
        let is_categorical =
            self.pandas_types.get(&self.names[column]).is_some_and(|noted| noted.pandas_type == "categorical");
        self.meaning(column).map(|meaning| if is_categorical { Kind::Level } else { meaning.kind() })
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        let groups = 0..self.reader.num_row_groups();
        groups.into_iter().try_fold(0, |rows, group| Ok(rows + self.row_group(group, rows, wants, sink)?)).map(drop)
    }
}
