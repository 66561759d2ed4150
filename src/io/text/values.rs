//! Reading one text as a number, a date or a level. Delimited files, Parquet strings and folder names share this.

use super::dates;
use super::numbers::{NotANumber, Numbers};
use super::records::trimmed;
use crate::Error;
use crate::data::Conventions;
use crate::io::markers::{Sentinels, Storage};
use crate::io::source::Reading;
use crate::io::table::{Dictionary, Kind};
use crate::io::{Decimal, ReadOptions};

pub(super) const ENCODING_HELP: &str = "save the file as UTF-8, or name its encoding, as in --encoding windows-1252";

/// How values are written as text.
#[derive(Clone)]
pub(in crate::io) struct Notation {
    pub(super) numbers: Numbers,
    pub(super) date_format: Option<String>,
    markers: Vec<String>,
    sentinels: Sentinels,
}

/// Why a text cannot be used.
pub(in crate::io) enum Problem {
    Number(NotANumber),
    /// It has a currency, a percent sign or a unit.
    Decorated,
    Date,
    Time,
    Encoding,
}

impl Notation {
    /// The notation that the `sample` shows, unless the options settle it. Its fields were between this `delimiter`.
    pub(super) fn of_fields<'a>(sample: impl Iterator<Item = &'a [u8]>, delimiter: u8, reading: &Reading<'_>) -> Self {
        Self::new(sample, delimiter, reading.options, reading.conventions)
    }

    /// The same for the texts of one column. With no delimiter to go by, they are read as in a comma-separated file.
    pub fn of_column(sample: &[&[u8]], options: &ReadOptions, conventions: &Conventions) -> Self {
        Self::new(sample.iter().copied(), b',', options, conventions)
    }

    fn new<'a>(
        sample: impl Iterator<Item = &'a [u8]>,
        delimiter: u8,
        options: &ReadOptions,
        conventions: &Conventions,
    ) -> Self {
        let found = || Numbers::of_file(sample, delimiter, conventions.decimal_comma);
        let numbers = options.decimal.map_or_else(found, Numbers::new);
        let markers = conventions.missing_values.clone();
        let mut sentinels = Sentinels::numbers(conventions, Storage::Exact);
        if numbers.decimal == Decimal::Comma {
            sentinels.extend(markers.iter().filter_map(|marker| numbers.parse_plain(marker.as_bytes())));
        }
        Self { numbers, date_format: conventions.date_format.clone(), markers, sentinels }
    }

    pub(super) fn is_missing(&self, text: &[u8]) -> bool {
        // The words true and false are numbers too, but no marker stands for them.
        let is_sentinel = || {
            text.last().is_some_and(u8::is_ascii_digit)
                && self.numbers.parse(text).is_ok_and(|value| self.sentinels.contains(value))
        };
        text.is_empty()
            || self.markers.iter().any(|marker| marker.as_bytes() == text)
            || !self.sentinels.is_empty() && is_sentinel()
    }

    /// Whether `text` is meant as a number, even if it is infinite or ambiguous.
    pub(super) fn is_number(&self, text: &[u8]) -> bool {
        !matches!(self.numbers.parse(text), Err(NotANumber::Text))
    }

    pub(super) fn is_word(&self, text: &[u8]) -> bool {
        !self.is_number(text) && !self.is_missing(text)
    }

    /// The value of a `field` that is a number in the plainest form, as nearly all are, and not a marker.
    #[inline]
    pub(super) fn plain_number(&self, field: &[u8]) -> Option<f64> {
        self.numbers.parse_plain(field).filter(|&value| self.sentinels.is_empty() || !self.sentinels.contains(value))
    }

    /// The cell for `field`. If it is missing, that is what `missing` returns for its marker.
    pub fn cell(
        &self,
        field: &[u8],
        kind: Kind,
        dictionary: &mut Dictionary,
        missing: impl FnOnce(&[u8]) -> f64,
    ) -> Result<f64, Problem> {
        let text = trimmed(field);
        match kind {
            Kind::Verbatim => dictionary.code(field).ok_or(Problem::Encoding),
            _ if self.is_missing(text) => Ok(missing(text)),
            Kind::Level => dictionary.code(text).ok_or(Problem::Encoding),
            Kind::Number => self.numbers.parse(text).map_err(Problem::Number),
            Kind::Date => dates::parse(text, self.date_format.as_deref()).ok_or(Problem::Date),
            Kind::Time => dates::parse_time(text).ok_or(Problem::Time),
        }
    }

    /// The error for a `text` that has this `problem`, at this `place` in the column `name`.
    /// The column is `needed` if the job cannot ignore it.
    pub fn error(&self, place: &str, name: &str, is_needed: bool, text: &[u8], problem: Problem) -> Error {
        let others = match is_needed {
            true => format!("or if the column holds labels pass --categorical {name}"),
            false => format!("or pass --ignore {name} or --categorical {name}"),
        };
        let (what, help) = match (problem, &self.date_format) {
            _ if str::from_utf8(text).is_err() => ("is not UTF-8".into(), ENCODING_HELP.into()),
            (Problem::Encoding, _) => ("is not UTF-8".into(), ENCODING_HELP.into()),
            (Problem::Number(NotANumber::Ambiguous), _) => {
                ("could be a fraction or thousands".into(), "pass --decimal point or --decimal comma".into())
            }
            (Problem::Number(NotANumber::Infinite), _) => {
                ("is infinite".into(), "fix the value, or list it in --missing-values".into())
            }
            (Problem::Number(NotANumber::Text), _) => (
                "is not a number".into(),
                format!("fix the value, remove the row, list the text in --missing-values, {others}"),
            ),
            (Problem::Decorated, _) => {
                ("is not a plain number".into(), format!("remove the symbols or units, check --decimal, {others}"))
            }
            (Problem::Time, _) => (
                "is not a time of day".into(),
                format!("write times as 18:30 or 6:30 PM, and durations as plain numbers, {others}"),
            ),
            (Problem::Date, None) => (
                "is not a date in a known form".into(),
                format!(
                    "fix the value, give its form as in --date-format %d/%m/%Y (%y is a year of two digits), {others}"
                ),
            ),
            (Problem::Date, Some(format)) => (
                format!("does not match the date format {format}"),
                format!(
                    "fix the value, change --date-format (%y is a year of two digits), write dates of any other form as 2024-01-31, {others}"
                ),
            ),
        };
        let text = format!("{:.60}", String::from_utf8_lossy(text));
        Error::input(format!("{place}, column {name:?}: {text:?} {what}"), help)
    }
}
