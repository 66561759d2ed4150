//! What every file format offers: named columns, read in batches of rows.

use crate::Result;
use crate::data::{ElementType, Entries, Schema};

/// The first rows of a file, which settle what its columns hold.
pub(super) const SAMPLE_ROWS: usize = 10_000;

/// The most columns that a file may have.
pub(super) const MAX_COLUMNS: usize = 1_000_000;

/// How to read a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    /// Days since 1970-01-01.
    Date,
    /// A time of day, as a fraction of the day.
    Time,
    /// Text, in which missing markers are gaps.
    Level,
    /// Text exactly as it is written.
    Verbatim,
}

impl Kind {
    /// What one value is called in a message.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Date => "a date",
            Self::Time => "a time of day",
            Self::Level | Self::Verbatim => "text",
        }
    }
}

/// A column to read, and how.
#[derive(Clone, Copy, Debug)]
pub(super) struct Want {
    pub column: usize,
    pub kind: Kind,
}

/// Consecutive rows of the wanted columns.
#[derive(Default)]
pub(super) struct Batch {
    /// Row after row. A gap is NaN, and text is an index into `texts`.
    pub cells: Vec<f64>,
    /// For each wanted column, its distinct texts in this batch.
    pub texts: Vec<Vec<String>>,
    /// A wanted column, a marker, and how often that marked a gap there.
    pub gaps: Vec<(usize, String, usize)>,
    /// Rows whose every field is empty, as spreadsheets write them.
    pub blank_rows: Vec<usize>,
    /// Rows that hold the totals of others, in order.
    pub total_rows: Vec<usize>,
    /// The position of its file among those of the job.
    pub file: usize,
    /// The `index:value` pairs of each row, if the table has them.
    pub entries: Entries,
}

pub(super) type Sink<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

pub(super) trait Table: Send {
    fn names(&self) -> &[String];

    /// The format, and whatever had to be worked out to read it.
    fn description(&self) -> String;

    /// The columns that only label the rows, as pandas, Dask and R write them. They are features only if named.
    fn index_columns(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the file's metadata says that the column `name` is categorical. The file itself may lack that column.
    fn declares_levels(&self, _name: &str) -> bool {
        false
    }

    /// Whether it is a column of labels, and one whose cells stand in for each batch's `entries`.
    fn has_entries(&self) -> bool {
        false
    }

    fn has_decimal_commas(&self) -> bool {
        false
    }

    /// Whether the columns are known by their positions alone.
    fn is_unnamed(&self) -> bool {
        self.names().iter().enumerate().all(|(j, name)| *name == Schema::default_name(j))
    }

    /// The type that the file stores a column of numbers in, if that takes less than four bytes.
    fn narrow_type(&self, _column: usize) -> Option<ElementType> {
        None
    }

    /// What a column holds, or why that cannot be a feature.
    fn kind(&self, column: usize) -> Result<Kind>;

    /// Hands all the rows to `sink`, in order. It can be called once.
    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()>;
}

/// The notice that the index columns of `table` are left out, unless the user has decided on all of them.
pub(super) fn index_notice(table: &dyn Table, is_settled: impl Fn(usize) -> bool) -> Option<String> {
    let unused = Vec::from_iter(table.index_columns().into_iter().filter(|&column| !is_settled(column)));
    let is_made_up = |name: &&String| {
        ["(index)", "Unnamed: ", "__"].iter().any(|start| name.starts_with(start)) || Schema::is_default_name(name)
    };
    let names = unused.iter().map(|&column| &table.names()[column]).filter(|name| !is_made_up(name));
    let names = Vec::from_iter(names.map(|name| format!("{name:?}"))).join(", ");
    (!unused.is_empty()).then(|| match names.is_empty() {
        true => "left out the unnamed index column".into(),
        false => format!("left out the index {names}, which is used only if --features names it"),
    })
}

/// Numbers the distinct texts of one column of one batch.
#[derive(Default)]
pub(super) struct Dictionary {
    codes: std::collections::HashMap<Vec<u8>, usize>,
    pub texts: Vec<String>,
}

impl Dictionary {
    /// The cell for `text`, or `None` if it is not UTF-8.
    pub fn code(&mut self, text: &[u8]) -> Option<f64> {
        if let Some(&code) = self.codes.get(text) {
            return Some(code as f64);
        }
        let code = self.texts.len();
        self.texts.push(str::from_utf8(text).ok()?.to_owned());
        self.codes.insert(text.to_vec(), code);
        Some(code as f64)
    }

    /// The cell for a number that stands for a level.
    pub fn code_number(&mut self, number: impl ToString) -> f64 {
        self.code(number.to_string().as_bytes()).expect("a string is UTF-8")
    }
}

/// Counts the gaps of one batch.
#[derive(Default)]
pub(super) struct GapCounts(std::collections::BTreeMap<(usize, Vec<u8>), usize>);

impl GapCounts {
    /// Counts a gap in wanted column `want`, and returns its cell.
    pub fn add(&mut self, want: usize, marker: &[u8]) -> f64 {
        *self.0.entry((want, marker.to_vec())).or_default() += 1;
        f64::NAN
    }

    pub fn into_list(self) -> Vec<(usize, String, usize)> {
        self.0
            .into_iter()
            .map(|((want, marker), count)| (want, String::from_utf8_lossy(&marker).into(), count))
            .collect()
    }
}
