//! How to read a file, and which of its columns to use.

use std::path::PathBuf;

use crate::{Error, Loss, Offset, Result};

/// How a file is written. Whatever is `None` is worked out from the file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The byte between fields. A space stands for any run of spaces and tabs.
    pub delimiter: Option<u8>,
    /// What encloses a field that holds delimiters or line ends.
    pub quote: Option<Quote>,
    /// The byte, usually a backslash, that makes a delimiter, a quote or a line end after it an ordinary character.
    pub escape: Option<u8>,
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// The lines above the table.
    pub skip_lines: Option<usize>,
    /// A label such as `windows-1252`. Without one, text is UTF-8 or what its byte-order mark says.
    pub encoding: Option<String>,
    /// The texts that mean "missing" besides an empty cell, in place of the usual ones or the model's.
    pub missing_values: Option<Vec<String>>,
    /// A `strftime` pattern for dates that are not ISO 8601, in place of the model's.
    pub date_format: Option<String>,
    /// Whether a row that holds the totals of other rows is data like any other.
    pub keep_totals: bool,
    /// The first index of LIBSVM files, for a model that was fitted on a matrix and does not know it.
    pub index_base: Option<usize>,
    /// The threads that parse.
    pub threads: Option<usize>,
    /// The bytes of memory for the rows. More are streamed: from a `.npy` where they lie, or else from a temporary file.
    pub max_memory: Option<usize>,
    /// The folder of that file. By default it is the first usual one that is on a disk.
    pub temp_dir: Option<PathBuf>,
}

impl ReadOptions {
    /// Fails if one character is given two jobs.
    pub(super) fn check_dialect(&self) -> Result<()> {
        for (name, character) in [("quote", self.quote.and_then(Quote::character)), ("escape", self.escape)] {
            if character.is_some_and(|byte| Some(byte) == self.delimiter || !byte.is_ascii_punctuation()) {
                return Err(Error::option(name, "must be a punctuation character other than the delimiter"));
            }
        }
        Ok(())
    }
}

/// How the fields of delimited text are quoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quote {
    /// They are not: a quote is an ordinary character.
    None,
    /// Between two of these bytes. Inside them, it is doubled or escaped.
    Character(u8),
}

impl Quote {
    pub(super) fn character(self) -> Option<u8> {
        if let Self::Character(byte) = self { Some(byte) } else { None }
    }
}

/// The mark between the whole part of a number and its fraction. The other may separate thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// What to do with a row that lacks a feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Missing {
    /// Leave the row out
    Drop,
    /// Use the column's mean for a number, and a level of its own for text
    Fill,
}

/// The part that each column plays in training. Names match regardless of case and surrounding spaces.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// The columns to predict: usually one. One that holds text gives classes.
    pub targets: Vec<String>,
    /// A `.npy` file of targets, in place of a column.
    pub target_file: Option<PathBuf>,
    /// The columns to predict it from. If empty, all the others.
    pub features: Vec<String>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// Columns whose values are levels, whatever they look like.
    pub categorical: Vec<String>,
    /// Pairs of a column and the level to measure its others against.
    pub baselines: Vec<(String, String)>,
    /// Whether every level gets a feature, as suits a penalty. If not, the first is the baseline.
    pub all_levels: bool,
    /// The column of row weights.
    pub weights: Option<String>,
    /// The column that is added to each score.
    pub offset: Option<Offset>,
    /// The loss, if it is known, so that a target that it refuses is reported with its row.
    pub loss: Option<Loss>,
    /// Without a choice, rows with missing values are left out, unless they are over a quarter of all rows.
    pub missing: Option<Missing>,
}

impl Selection {
    /// Predicts the column `name` from all the others.
    pub fn target(name: impl Into<String>) -> Self {
        Self { targets: vec![name.into()], ..Self::default() }
    }
}
