//! Turning the stored values of one Parquet column into cells.

use parquet::basic::Type;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use super::meaning::Meaning;
use crate::data::Conventions;
use crate::io::markers::{Sentinels, Storage};
use crate::io::table::{Dictionary, GapCounts, Kind};
use crate::io::text::{Notation, Problem, dates, trimmed};

/// One stored value.
#[derive(Clone, Copy)]
enum Stored<'a> {
    Integer(i128),
    Single(f32),
    Float(f64),
    Bytes(&'a [u8]),
}

/// Why a value cannot be read.
pub(super) enum Fault {
    /// A text, and what is wrong with it.
    Text(Vec<u8>, Problem),
    Infinite,
    /// It is of this kind, and not of the wanted one.
    Kind(Kind),
}

/// A batch's texts and gaps, or the row that cannot be read and why.
type Decoded = std::result::Result<(Vec<String>, GapCounts), (usize, Fault)>;

/// How to read one column, in any row group.
pub(super) struct Converter<'a> {
    meaning: Meaning,
    kind: Kind,
    /// The definition level of a value that is not null.
    present: i16,
    sentinels: Sentinels,
    pub notation: Notation,
    conventions: &'a Conventions,
}

pub(super) struct ColumnDecoder<'a> {
    reader: ColumnReader,
    converter: &'a Converter<'a>,
    cells: Vec<f64>,
}

impl<'a> ColumnDecoder<'a> {
    pub fn new(reader: ColumnReader, converter: &'a Converter<'a>) -> Self {
        Self { reader, converter, cells: Vec::new() }
    }

    /// The cells of the last batch.
    pub fn cells(&self) -> &[f64] {
        &self.cells
    }

    /// Decodes the next `rows` of this column, which is wanted column `want`.
    pub fn decode(&mut self, rows: usize, want: usize) -> Result<Decoded> {
        let unsigned = self.converter.meaning == Meaning::Unsigned;
        macro_rules! run {
            ($reader:expr, $stored:expr) => {
                self.converter.run($reader, rows, want, &mut self.cells, $stored)
            };
        }
        match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => run!(reader, |&v| Stored::Integer(v.into())),
            ColumnReader::Int32ColumnReader(reader) => {
                run!(reader, |&v| Stored::Integer(if unsigned { v.cast_unsigned().into() } else { v.into() }))
            }
            ColumnReader::Int64ColumnReader(reader) => {
                run!(reader, |&v| Stored::Integer(if unsigned { v.cast_unsigned().into() } else { v.into() }))
            }
            ColumnReader::Int96ColumnReader(reader) => run!(reader, |v| Stored::Integer(v.to_micros().into())),
            ColumnReader::FloatColumnReader(reader) => run!(reader, |&v| Stored::Single(v)),
            ColumnReader::DoubleColumnReader(reader) => run!(reader, |&v| Stored::Float(v)),
            ColumnReader::ByteArrayColumnReader(reader) => run!(reader, |v| Stored::Bytes(v.data())),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => run!(reader, |v| Stored::Bytes(v.data())),
        }
    }
}

impl<'a> Converter<'a> {
    pub fn new(
        column: &ColumnDescriptor,
        meaning: Meaning,
        kind: Kind,
        notation: Notation,
        conventions: &'a Conventions,
    ) -> Self {
        let sentinels = match (meaning, column.physical_type()) {
            (Meaning::Date(_), _) => Sentinels::dates(conventions),
            (Meaning::Boolean | Meaning::Time(_), _) => Sentinels::default(),
            (Meaning::Half, _) => Sentinels::numbers(conventions, Storage::Half),
            (_, Type::FLOAT) => Sentinels::numbers(conventions, Storage::Single),
            _ => Sentinels::numbers(conventions, Storage::Exact),
        };
        Self { meaning, kind, present: column.max_def_level(), sentinels, notation, conventions }
    }

    fn run<T: DataType>(
        &self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        want: usize,
        cells: &mut Vec<f64>,
        stored: impl Fn(&T::T) -> Stored<'_>,
    ) -> Result<Decoded> {
        let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 != rows {
            return Err(ParquetError::EOF("a column ends before its last row".into()));
        }
        cells.clear();
        // Numbers with no missing values, which most columns are, need nothing else.
        if values.len() == rows
            && self.kind == Kind::Number
            && self.meaning.kind() == Kind::Number
            && self.sentinels.is_empty()
        {
            let meaning = self.meaning;
            cells.extend(values.iter().map(|value| number(stored(value), meaning)));
            if cells.iter().fold(true, |finite, cell| finite & cell.is_finite()) {
                return Ok(Ok(Default::default()));
            }
            cells.clear();
        }

        let (mut dictionary, mut gaps, mut values) = (Dictionary::default(), GapCounts::default(), values.iter());
        for row in 0..rows {
            let value = levels.get(row).is_none_or(|&level| level == self.present).then(|| values.next()).flatten();
            match self.cell(value.map(&stored), &mut dictionary, |marker| gaps.add(want, marker)) {
                Ok(cell) => cells.push(cell),
                Err(fault) => return Ok(Err((row, fault))),
            }
        }
        Ok(Ok((dictionary.texts, gaps)))
    }

    fn cell(
        &self,
        value: Option<Stored<'_>>,
        dictionary: &mut Dictionary,
        missing: impl FnOnce(&[u8]) -> f64,
    ) -> std::result::Result<f64, Fault> {
        let Some(value) = value else { return Ok(missing(b"null")) };
        if let (Stored::Bytes(bytes), Meaning::Text) = (value, self.meaning) {
            let cell = match self.kind {
                Kind::Level if self.conventions.marks_level(trimmed(bytes)) => Ok(missing(trimmed(bytes))),
                Kind::Level => dictionary.code(bytes).ok_or(Problem::Encoding),
                kind => self.notation.cell(bytes, kind, dictionary, missing),
            };
            return cell.map_err(|problem| Fault::Text(bytes.to_vec(), problem));
        }
        let number = number(value, self.meaning);
        if number.is_nan() || self.kind != Kind::Verbatim && self.sentinels.contains(number) {
            return Ok(missing(self.to_text(value, number).as_bytes()));
        }
        match (self.kind, self.meaning.kind()) {
            (Kind::Level | Kind::Verbatim, _) => Ok(dictionary.code_number(self.to_text(value, number))),
            _ if number.is_infinite() => Err(Fault::Infinite),
            // Times that were read through a date format count as dates on day 0.
            (wanted, held) if wanted == held || (wanted, held) == (Kind::Date, Kind::Time) => Ok(number),
            (_, held) => Err(Fault::Kind(held)),
        }
    }

    /// The text that a CSV file would have for `value`, which is this `number`.
    fn to_text(&self, value: Stored<'_>, number: f64) -> String {
        match (value, self.meaning) {
            (_, Meaning::Date(_)) => dates::to_text(number),
            (_, Meaning::Time(_)) => dates::time_to_text(number),
            (_, Meaning::Boolean) => (number != 0.0).to_string(),
            // An identifier may have more digits than an `f64` holds.
            (Stored::Integer(integer), Meaning::Number(1.0) | Meaning::Unsigned) => integer.to_string(),
            (Stored::Single(value), _) => value.to_string(),
            _ => number.to_string(),
        }
    }
}

#[inline(always)]
fn number(value: Stored<'_>, meaning: Meaning) -> f64 {
    let divisor = match meaning {
        Meaning::Number(divisor) | Meaning::Date(divisor) | Meaning::Time(divisor) => divisor,
        _ => 1.0,
    };
    match value {
        Stored::Single(value) => value.into(),
        Stored::Float(value) => value,
        Stored::Integer(value) => i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64) / divisor,
        Stored::Bytes(&[low, high]) if meaning == Meaning::Half => half::f16::from_le_bytes([low, high]).into(),
        // A decimal: big-endian two's complement, summed by magnitude so that nothing cancels.
        Stored::Bytes(bytes) => {
            let negative = bytes.first().is_some_and(|&byte| byte >= 0x80);
            let size =
                bytes.iter().fold(0.0, |sum, &byte| sum * 256.0 + f64::from(if negative { !byte } else { byte }));
            (if negative { -size - 1.0 } else { size }) / divisor
        }
    }
}
