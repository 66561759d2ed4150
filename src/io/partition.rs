//! A table with the columns that the folders of a partitioned data set hold in its place.

use super::files::Files;
use super::names::folded;
use super::source::{Reading, label};
use super::table::{Batch, Dictionary, Kind, Sink, Table, Want};
use super::text::{Notation, Problem};
use crate::data::Conventions;
use crate::data::ElementType;
use crate::{Error, Result};

/// The file's own columns come first.
pub(super) struct Partitioned {
    file: Box<dyn Table>,
    names: Vec<String>,
    keys: Vec<Key>,
    label: String,
    conventions: Conventions,
}

/// A column that has one value in each file.
struct Key {
    value: String,
    /// Its values in all files, which show its type. Only the first file is asked for that.
    values: Vec<String>,
    notation: Notation,
}

impl Partitioned {
    /// The `table` in file number `index`, with the partition keys that it lacks. A key that is the same for all files
    /// may be just the name of some folder above the data, so it is a column only if the job asks for it.
    pub fn wrap(table: Box<dyn Table>, files: &Files, index: usize, reading: &Reading<'_>) -> Box<dyn Table> {
        if table.has_entries() || table.is_unnamed() {
            return table;
        }
        let mut names = table.names().to_vec();
        let mut keys = Vec::new();
        for (name, values) in &files.partitions {
            let is_among = |names: &[String]| names.iter().any(|other| folded(other) == folded(name));
            let mut distinct = Vec::from_iter(values.iter().map(String::as_bytes));
            distinct.dedup();
            if !is_among(&names) && (distinct.len() > 1 || is_among(&reading.expected)) {
                let notation = Notation::of_column(&distinct, reading.options, reading.conventions);
                let all = if index == 0 { values.clone() } else { Vec::new() };
                keys.push(Key { value: values[index].clone(), values: all, notation });
                names.push(name.clone());
            }
        }
        if keys.is_empty() {
            return table;
        }
        let label = label(&files.paths[index]);
        Box::new(Self { file: table, names, keys, label, conventions: reading.conventions.clone() })
    }

    fn key(&self, column: usize) -> Option<&Key> {
        column.checked_sub(self.file.names().len()).map(|position| &self.keys[position])
    }

    fn error(&self, column: usize, text: &[u8], problem: Problem) -> Error {
        let key = self.key(column).expect("the column is a key");
        key.notation.error(&format!("the folders of {}", self.label), &self.names[column], false, text, problem)
    }

    /// Where the cells of `want` come from. If that is the file, it is added to the `own` wants.
    fn origin(&self, want: Want, own: &mut Vec<Want>) -> Result<Origin> {
        let Some(key) = self.key(want.column) else {
            own.push(want);
            return Ok(Origin::File(own.len() - 1));
        };
        let mut dictionary = Dictionary::default();
        let text = key.value.as_bytes();
        let cell = match want.kind {
            Kind::Level if self.conventions.marks_level(text) => f64::NAN,
            Kind::Level => dictionary.code_number(&key.value),
            kind => (key.notation.cell(text, kind, &mut dictionary, |_| f64::NAN))
                .map_err(|problem| self.error(want.column, text, problem))?,
        };
        Ok(Origin::Folder { cell, text: key.value.clone() })
    }
}

enum Origin {
    /// This position among the wanted columns of the file.
    File(usize),
    Folder {
        cell: f64,
        text: String,
    },
}

/// A `batch` of `width` columns of the file, with the constant columns put among them.
fn widened(mut batch: Batch, width: usize, origins: &[Origin]) -> Batch {
    let rows = batch.cells.len() / width;
    let mut cells = Vec::with_capacity(rows * origins.len());
    for row in batch.cells.chunks(width) {
        cells.extend(origins.iter().map(|origin| match *origin {
            Origin::File(position) => row[position],
            Origin::Folder { cell, .. } => cell,
        }));
    }
    let mut texts = Vec::new();
    let mut gaps = Vec::new();
    for (index, origin) in origins.iter().enumerate() {
        match origin {
            Origin::File(position) => {
                texts.push(std::mem::take(&mut batch.texts[*position]));
                let own = batch.gaps.extract_if(.., |gap| gap.0 == *position);
                gaps.extend(own.map(|(_, marker, count)| (index, marker, count)));
            }
            Origin::Folder { cell, text } => {
                texts.push(vec![text.clone()]);
                gaps.extend(cell.is_nan().then(|| (index, text.clone(), rows - batch.blank_rows.len())));
            }
        }
    }
    Batch { cells, texts, gaps, ..batch }
}

impl Table for Partitioned {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn description(&self) -> String {
        format!("{}, partitioned by {}", self.file.description(), self.names[self.file.names().len()..].join(", "))
    }

    fn index_columns(&self) -> Vec<usize> {
        self.file.index_columns()
    }

    fn has_decimal_commas(&self) -> bool {
        self.file.has_decimal_commas()
    }

    fn narrow_type(&self, column: usize) -> Option<ElementType> {
        self.key(column).map_or_else(|| self.file.narrow_type(column), |_| None)
    }

    fn kind(&self, column: usize) -> Result<Kind> {
        let Some(key) = self.key(column) else { return self.file.kind(column) };
        if self.file.declares_levels(&self.names[column]) {
            return Ok(Kind::Level);
        }
        let sample = Vec::from_iter(key.values.iter().map(String::as_bytes));
        key.notation.kind_of_strings(&sample).map_err(|(file, problem)| self.error(column, sample[file], problem))
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        let mut own = Vec::new();
        let origins: Vec<Origin> = wants.iter().map(|&want| self.origin(want, &mut own)).collect::<Result<_>>()?;
        // Some column of the file has to be read to count its rows.
        if own.is_empty() {
            own.push(Want { column: 0, kind: Kind::Verbatim });
        }
        self.file.read(&own, &mut |batch| sink(widened(batch, own.len(), &origins)))
    }
}
