//! Parquet files, with their columns decoded side by side.

mod column;
mod meaning;

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_schema::DataType;
use bytes::Bytes;
use column::{ColumnDecoder, Converter, Fault};
use meaning::{Annotations, Meaning};
use parquet::basic::ConvertedType;
use parquet::column::reader::ColumnReader;
use parquet::data_type::ByteArray;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::SchemaDescriptor;

use super::ReadOptions;
use super::content::Content;
use super::names::tidy;
use super::source::Reading;
use super::table::{Batch, Kind, SAMPLE_ROWS, Sink, Table, Want};
use super::text::{Notation, trimmed};
use crate::data::{Conventions, ElementType};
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
    annotations: Annotations,
    options: ReadOptions,
    conventions: Conventions,
    threads: Threads,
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
        let (leaves, names) = columns.into_iter().unzip();
        Ok(Self {
            annotations: checked(label, || Ok(Annotations::of(reader.metadata().file_metadata())))?,
            reader,
            content,
            label: label.into(),
            names,
            leaves,
            options: reading.options.clone(),
            conventions: reading.conventions.clone(),
            threads: reading.threads,
        })
    }

    fn schema(&self) -> &SchemaDescriptor {
        self.reader.metadata().file_metadata().schema_descr()
    }

    fn meaning(&self, column: usize) -> Result<Meaning> {
        let (name, leaf) = (&self.names[column], self.leaves[column]);
        self.annotations.meaning(name, self.schema().get_column_root_idx(leaf), &self.schema().column(leaf)).ok_or_else(
            || {
                let problem =
                    format!("{}, column {name:?}: its values are not single numbers, dates or texts", self.label);
                Error::input(problem, format!("pass --ignore {name}"))
            },
        )
    }

    /// The first values of a column of text that are not null.
    fn sample(&self, column: usize) -> Result<Vec<ByteArray>> {
        checked(&self.label, || {
            let mut values = Vec::new();
            for group in 0..self.reader.num_row_groups() {
                let reader = self.reader.get_row_group(group)?.get_column_reader(self.leaves[column])?;
                let ColumnReader::ByteArrayColumnReader(mut reader) = reader else { break };
                while values.len() < SAMPLE_ROWS {
                    if reader.read_records(SAMPLE_ROWS, Some(&mut Vec::new()), None, &mut values)?.0 == 0 {
                        break;
                    }
                }
                if values.len() >= SAMPLE_ROWS {
                    break;
                }
            }
            Ok(values)
        })
    }

    fn converter(&self, &Want { column, kind }: &Want) -> Result<Converter<'_>> {
        let descriptor = self.schema().column(self.leaves[column]);
        let mut meaning = self.meaning(column)?;
        if !self.conventions.converts_time_units && matches!(kind, Kind::Number | Kind::Level) {
            meaning = self.annotations.in_stored_units(meaning, &self.names[column], &descriptor);
        }
        let sample = if (meaning, kind) == (Meaning::Text, Kind::Number) { self.sample(column)? } else { Vec::new() };
        let notation = Notation::of_column(&texts(&sample), &self.options, &self.conventions);
        Ok(Converter::new(&descriptor, meaning, kind, notation, &self.conventions))
    }

    /// The error for the value of `want` in `row`, which counts from 0.
    fn error(&self, row: usize, want: &Want, notation: &Notation, fault: Fault) -> Error {
        let (place, name) = (format!("{} row {}", self.label, row + 1), &self.names[want.column]);
        let problem = match fault {
            Fault::Text(text, problem) => return notation.error(&place, name, false, &text, problem),
            Fault::Infinite => "infinite".into(),
            Fault::Kind(held) => format!("{}, not {}", held.noun(), want.kind.noun()),
        };
        let problem = format!("{place}, column {name:?}: the value is {problem}");
        Error::input(problem, format!("fix the value, or pass --ignore {name}"))
    }

    fn row_group(
        &self,
        group: usize,
        first_row: usize,
        wants: &[Want],
        converters: &[Converter<'_>],
        sink: Sink<'_>,
    ) -> Result<usize> {
        let reader = checked(&self.label, || self.reader.get_row_group(group))?;
        let open = |(want, converter): (&Want, _)| {
            let values = checked(&self.label, || reader.get_column_reader(self.leaves[want.column]))?;
            Ok(ColumnDecoder::new(values, converter))
        };
        let mut decoders: Vec<ColumnDecoder<'_>> = wants.iter().zip(converters).map(open).collect::<Result<_>>()?;
        let (rows, height) = (reader.metadata().num_rows().max(0) as usize, (BATCH_CELLS / wants.len()).max(256));
        for first in (0..rows).step_by(height) {
            let count = height.min(rows - first);
            let decoded = self.threads.map(decoders.iter_mut().enumerate(), |(index, decoder)| {
                checked(&self.label, || decoder.decode(count, index))
            });
            let mut batch = Batch { cells: vec![0.0; count * wants.len()], ..Batch::default() };
            for ((decoded, want), converter) in decoded.into_iter().zip(wants).zip(converters) {
                let error = |(row, fault)| self.error(first_row + first + row, want, &converter.notation, fault);
                let (texts, gaps) = decoded?.map_err(error)?;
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

fn texts(values: &[ByteArray]) -> Vec<&[u8]> {
    values.iter().map(|value| trimmed(value.data())).collect()
}

impl Table for Parquet {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn description(&self) -> String {
        "Parquet".into()
    }

    fn index_columns(&self) -> Vec<usize> {
        (0..self.names.len()).filter(|&column| self.annotations.is_index(&self.names[column])).collect()
    }

    fn declares_levels(&self, name: &str) -> bool {
        self.annotations.is_pandas_categorical(name)
    }

    fn narrow_type(&self, column: usize) -> Option<ElementType> {
        match (self.meaning(column).ok()?, self.schema().column(self.leaves[column]).converted_type()) {
            (Meaning::Half, _) => Some(ElementType::F16),
            (Meaning::Boolean, _) | (_, ConvertedType::UINT_8) => Some(ElementType::U8),
            (_, ConvertedType::INT_8) => Some(ElementType::I8),
            _ => None,
        }
    }

    fn kind(&self, column: usize) -> Result<Kind> {
        let (meaning, name, leaf) = (self.meaning(column)?, &self.names[column], self.leaves[column]);
        let descriptor = self.schema().column(leaf);
        let arrow_type = self.annotations.arrow_type(self.schema().get_column_root_idx(leaf), &descriptor);
        if self.declares_levels(name) || matches!(arrow_type, Some(DataType::Dictionary(..))) {
            return Ok(Kind::Level);
        } else if meaning != Meaning::Text {
            return Ok(meaning.kind());
        }
        let values = self.sample(column)?;
        let sample = texts(&values);
        let notation = Notation::of_column(&sample, &self.options, &self.conventions);
        let error =
            |(position, problem): (usize, _)| notation.error(&self.label, name, false, sample[position], problem);
        notation.kind_of_strings(&sample).map_err(error)
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        let converters: Vec<Converter<'_>> = wants.iter().map(|want| self.converter(want)).collect::<Result<_>>()?;
        let mut rows = 0;
        for group in 0..self.reader.num_row_groups() {
            rows += self.row_group(group, rows, wants, &converters, sink)?;
        }
        Ok(())
    }
}
