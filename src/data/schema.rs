//! How named columns become the features of a matrix.

/// The name of the target, and the columns that make up the features, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// The columns to predict: usually one.
    pub targets: Vec<String>,
    /// The labels of the classes, in order. It is empty if the target is an amount.
    pub classes: Vec<String>,
    /// The column that is added to each score.
    pub offset: Option<Offset>,
    /// The columns to predict it from.
    pub columns: Vec<Column>,
    /// How gaps and dates were read, so that other files are read alike.
    pub conventions: Conventions,
}

/// A column that enters the score with no coefficient.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Offset {
    /// Its name.
    pub column: String,
    /// Whether its logarithm is added, rather than the value itself.
    #[serde(rename = "exposure")]
    pub is_exposure: bool,
}

impl Offset {
    pub(crate) fn unnamed() -> Self {
        Self { column: "offset".into(), is_exposure: false }
    }

    /// What a `value` of the column adds to the score.
    pub(crate) fn added(&self, value: f64) -> f64 {
        if self.is_exposure { value.ln() } else { value }
    }
}

/// The choices made in reading the training data that apply to any data for the same model.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Conventions {
    /// The texts that mean "missing", besides an empty cell.
    pub missing_values: Vec<String>,
    /// Whether gaps are filled. If not, a row with one has no prediction.
    pub fill: bool,
    /// The `strftime` pattern of dates that are not ISO 8601.
    pub date_format: Option<String>,
    /// Whether numbers had decimal commas, so that `1.234` elsewhere may well be thousands.
    pub decimal_comma: bool,
    /// The number of columns, if they had no names and are known by their positions alone.
    pub unnamed_columns: Option<usize>,
    /// Whether the times and durations of a Parquet file are converted to days and seconds. Models before format
    /// version 3 were fitted on the stored integers.
    #[serde(default)]
    pub converts_time_units: bool,
}

impl Conventions {
    /// The texts that mean "missing" unless a user lists others.
    pub(crate) const USUAL_MARKERS: [&str; 10] =
        ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "?"];
}

impl Default for Conventions {
    fn default() -> Self {
        Self {
            missing_values: Self::USUAL_MARKERS.map(String::from).into(),
            fill: false,
            date_format: None,
            decimal_comma: false,
            unnamed_columns: None,
            converts_time_units: true,
        }
    }
}

/// One named column of the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// Its name in the header.
    pub name: String,
    /// The features it becomes.
    pub encoding: Encoding,
}

/// The features that a column becomes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// One feature: the number itself.
    Number,
    /// One feature: the days since 1970-01-01.
    Date,
    /// One feature: the time of day, as a fraction of the day.
    Time,
    /// One feature a level, named `column=level`, that is 1 on the rows of that level.
    Category {
        /// The level that has no feature, and that the others are measured against.
        baseline: Option<String>,
        /// The levels that have one.
        levels: Vec<String>,
    },
    /// The `index:value` pairs of a sparse row: one feature an index, named by it.
    Entries {
        /// The index of the first feature in a LIBSVM file: 0 or 1. A model of a matrix does not
        /// know it, and names its features `c1`, `c2`, ...
        base: Option<usize>,
        /// The number of features.
        count: usize,
    },
}

impl Column {
    /// The number of features.
    pub fn width(&self) -> usize {
        match &self.encoding {
            Encoding::Number | Encoding::Date | Encoding::Time => 1,
            Encoding::Category { levels, .. } => levels.len(),
            Encoding::Entries { count, .. } => *count,
        }
    }

    /// The name of the feature at position `j` among its own.
    fn feature_name(&self, j: usize) -> String {
        match &self.encoding {
            Encoding::Number | Encoding::Date | Encoding::Time => self.name.clone(),
            Encoding::Category { levels, .. } => format!("{}={}", self.name, levels[j]),
            Encoding::Entries { base: Some(base), .. } => (base + j).to_string(),
            Encoding::Entries { base: None, .. } => Schema::default_name(j),
        }
    }
}

impl Schema {
    /// A schema in which each column is a number.
    pub fn numeric(target: impl Into<String>, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns = names.into_iter().map(|name| Column { name: name.into(), encoding: Encoding::Number });
        let (targets, conventions) = (vec![target.into()], Conventions::default());
        Self { targets, classes: Vec::new(), offset: None, columns: columns.collect(), conventions }
    }

    /// The schema of an array: its columns are `c1`, `c2`, ..., and its targets `y`, or `y1`, `y2`, ...
    fn unnamed(columns: usize, targets: usize) -> Self {
        let conventions = Conventions { unnamed_columns: Some(columns), ..Conventions::default() };
        Self {
            targets: Self::default_targets(targets),
            conventions,
            ..Self::numeric("", (0..columns).map(Self::default_name))
        }
    }

    /// The schema of `x`, which has no names.
    pub fn of_matrix(x: &super::Matrix<'_>, targets: usize) -> Self {
        if !x.is_sparse() {
            return Self::unnamed(x.columns(), targets);
        }
        let column =
            Column { name: Self::ENTRIES.into(), encoding: Encoding::Entries { base: None, count: x.columns() } };
        Self { columns: vec![column], conventions: Conventions::default(), ..Self::unnamed(0, targets) }
    }

    /// The names of the columns that hold the labels and the entries of sparse rows.
    pub(crate) const LABEL: &str = "label";
    pub(crate) const ENTRIES: &str = "features";

    /// Whether the features are the entries of sparse rows.
    pub(crate) fn has_entries(&self) -> bool {
        matches!(self.columns[..], [Column { encoding: Encoding::Entries { .. }, .. }])
    }

    pub(crate) fn default_targets(count: usize) -> Vec<String> {
        if count == 1 { vec!["y".into()] } else { (1..=count).map(|k| format!("y{k}")).collect() }
    }

    /// The name of a column that the data does not name.
    pub(crate) fn default_name(index: usize) -> String {
        format!("c{}", index + 1)
    }

    /// Whether `name` is one that [`default_name`](Self::default_name) gives.
    pub(crate) fn is_default_name(name: &str) -> bool {
        name.strip_prefix('c').is_some_and(|digits| digits.parse::<usize>().is_ok())
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.columns.iter().map(Column::width).sum()
    }

    /// The columns that a prediction needs: those of the features, and then any offset's.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.name).chain(self.offset.iter().map(|offset| &offset.column))
    }

    /// The name of each feature.
    pub fn feature_names(&self) -> Vec<String> {
        self.columns.iter().flat_map(|column| (0..column.width()).map(|j| column.feature_name(j))).collect()
    }

    /// The names of the `features` at these positions. The others, of which there may be millions, cost nothing.
    pub(crate) fn names_of(&self, features: impl IntoIterator<Item = usize>) -> Vec<String> {
        let running = |end: &mut usize, column: &Column| Some(std::mem::replace(end, *end + column.width()));
        let starts = Vec::from_iter(self.columns.iter().scan(0, running));
        let name = |feature: usize| {
            let column = starts.partition_point(|&start| start <= feature) - 1;
            self.columns[column].feature_name(feature - starts[column])
        };
        features.into_iter().map(name).collect()
    }
}
