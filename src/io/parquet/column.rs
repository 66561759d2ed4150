//! Turning the stored values of one Parquet column into cells.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use crate::data::Conventions;
use crate::io::table::{Dictionary, GapCounts, Kind};
use crate::io::text::dates;

/// What the stored values stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// A number, once it is divided by this.
    Number(f64),
    Unsigned,
    Half,
    /// Days since 1970, once it is divided by this.
    Date(f64),
    Text,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Option<Self> {
        use ConvertedType as C;
        const DAY: f64 = 86_400.0;
        Some(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            _ if column.max_rep_level() > 0 => return None,
            (Some(LogicalType::Float16), ..) if column.type_length() == 2 => Self::Half,
            (Some(LogicalType::Timestamp(timestamp)), ..) if timestamp.unit == TimeUnit::NANOS => Self::Date(DAY * 1e9),
            (_, C::TIMESTAMP_MICROS, _) | (.., Type::INT96) => Self::Date(DAY * 1e6),
            (_, C::TIMESTAMP_MILLIS, _) => Self::Date(DAY * 1e3),
            (_, C::DATE, _) => Self::Date(1.0),
            (_, C::DECIMAL, _) => Self::Number(10_f64.powi(column.type_scale())),
            (_, C::UINT_32 | C::UINT_64, _) => Self::Unsigned,
            (.., Type::BYTE_ARRAY) => Self::Text,
            (.., Type::FIXED_LEN_BYTE_ARRAY) => return None,
            _ => Self::Number(1.0),
        })
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Number(_) | Self::Unsigned | Self::Half => Kind::Number,
            Self::Date(_) => Kind::Date,
            Self::Text => Kind::Level,
        }
    }
}

/// One stored value.
#[derive(Clone, Copy)]
enum Stored<'a> {
    Integer(i128),
    Single(f32),
    Float(f64),
    Bytes(&'a [u8]),
}

/// A batch's texts and gaps, or the row that cannot be read and why.
type Decoded = std::result::Result<(Vec<String>, GapCounts), (usize, String)>;

pub(super) struct ColumnDecoder {
    reader: ColumnReader,
    converter: Converter,
}

struct Converter {
    meaning: Meaning,
    kind: Kind,
    /// The definition level of a value that is not null.
    present: i16,
    cells: Vec<f64>,
}

impl ColumnDecoder {
    pub fn new(reader: ColumnReader, column: &ColumnDescriptor, meaning: Meaning, kind: Kind) -> Self {
        Self { reader, converter: Converter { meaning, kind, present: column.max_def_level(), cells: Vec::new() } }
    }

    /// The cells of the last batch.
    pub fn cells(&self) -> &[f64] {
        &self.converter.cells
    }

    /// Decodes the next `rows` of this column, which is wanted column `want`.
    pub fn decode(&mut self, rows: usize, want: usize, conventions: &Conventions) -> Result<Decoded> {
        let unsigned = self.converter.meaning == Meaning::Unsigned;
        macro_rules! run {
            ($reader:expr, $stored:expr) => {
                self.converter.run($reader, rows, want, conventions, $stored)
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

impl Converter {
    fn run<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        want: usize,
        conventions: &Conventions,
        stored: impl Fn(&T::T) -> Stored<'_>,
    ) -> Result<Decoded> {
        let (mut levels, mut values) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 != rows {
            return Err(ParquetError::EOF("a column ends before its last row".into()));
        }
        let markers: Vec<f64> = conventions
            .missing_values
            .iter()
            .filter_map(|marker| marker.parse().ok())
            .filter(|m: &f64| !m.is_nan())
            .collect();
        self.cells.clear();
        // Numbers with no gaps, which most columns are, need nothing else.
        if values.len() == rows
            && self.kind == Kind::Number
            && self.meaning.kind() == Kind::Number
            && markers.is_empty()
        {
            let meaning = self.meaning;
            self.cells.extend(values.iter().map(|value| number(stored(value), meaning)));
            if self.cells.iter().fold(true, |finite, cell| finite & cell.is_finite()) {
                return Ok(Ok(Default::default()));
            }
            self.cells.clear();
        }

        let (mut dictionary, mut gaps, mut values) = (Dictionary::default(), GapCounts::default(), values.iter());
        for row in 0..rows {
            let value = levels.get(row).is_none_or(|&level| level == self.present).then(|| values.next()).flatten();
            let gap = |marker: &[u8]| gaps.add(want, marker);
            match self.cell(value.map(&stored), conventions, &markers, &mut dictionary, gap) {
                Ok(cell) => self.cells.push(cell),
                Err(problem) => return Ok(Err((row, problem))),
            }
        }
        Ok(Ok((dictionary.texts, gaps)))
    }

    fn cell(
        &self,
        value: Option<Stored<'_>>,
        conventions: &Conventions,
        markers: &[f64],
        dictionary: &mut Dictionary,
        gap: impl FnOnce(&[u8]) -> f64,
    ) -> std::result::Result<f64, String> {
        let Some(value) = value else { return Ok(gap(b"null")) };
        if let (Stored::Bytes(bytes), Meaning::Text) = (value, self.meaning) {
            let (text, shown) =
                (bytes.trim_ascii(), || format!("{:?}", format!("{:.60}", String::from_utf8_lossy(bytes))));
            return match self.kind {
                // Parquet has its own null, so "NA" is a level here.
                Kind::Level | Kind::Number | Kind::Date if text.is_empty() => Ok(gap(text)),
                Kind::Level | Kind::Verbatim => {
                    dictionary.code(bytes).ok_or_else(|| format!("{} is not UTF-8", shown()))
                }
                Kind::Date => dates::parse(text, conventions.date_format.as_deref())
                    .ok_or_else(|| format!("{} is not a date", shown())),
                Kind::Number => Err(format!("{} is text, not a number", shown())),
            };
        }
        let number = number(value, self.meaning);
        match (self.kind, value, self.meaning) {
            _ if number.is_nan() || self.kind != Kind::Verbatim && markers.contains(&number) => {
                Ok(gap(number.to_string().as_bytes()))
            }
            (Kind::Level | Kind::Verbatim, _, Meaning::Date(_)) => Ok(dictionary.code_number(dates::to_text(number))),
            // An identifier may have more digits than an `f64` holds.
            (Kind::Level | Kind::Verbatim, Stored::Integer(integer), Meaning::Number(1.0) | Meaning::Unsigned) => {
                Ok(dictionary.code_number(integer))
            }
            (Kind::Level | Kind::Verbatim, Stored::Single(value), _) => Ok(dictionary.code_number(value)),
            (Kind::Level | Kind::Verbatim, ..) => Ok(dictionary.code_number(number)),
            _ if number.is_infinite() => Err("the value is infinite".into()),
            (kind, _, meaning) if kind == meaning.kind() => Ok(number),
            (Kind::Date, ..) => Err("the value is a number, not a date".into()),
            (Kind::Number, ..) => Err("the value is a date, not a number".into()),
        }
    }
}

#[inline(always)]
fn number(value: Stored<'_>, meaning: Meaning) -> f64 {
    let divisor = if let Meaning::Number(divisor) | Meaning::Date(divisor) = meaning { divisor } else { 1.0 };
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
