//! How named columns become the features of a matrix.

/// The name of the target, and the columns that make up the features, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// The column to predict.
    pub target: String,
    /// The columns to predict it from.
    pub columns: Vec<Column>,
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
    /// One feature a level, named `column=level`, that is 1 on the rows of that level.
    Category {
        /// The level that has no feature, and that the others are measured against.
        baseline: Option<String>,
        /// The levels that have one.
        levels: Vec<String>,
    },
}

impl Column {
    /// The number of features.
    pub fn width(&self) -> usize {
        match &self.encoding {
            Encoding::Number => 1,
            Encoding::Category { levels, .. } => levels.len(),
        }
    }
}

impl Schema {
    /// A schema in which each column is a number.
    pub fn numeric(target: impl Into<String>, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns = names.into_iter().map(|name| Column { name: name.into(), encoding: Encoding::Number });
        Self { target: target.into(), columns: columns.collect() }
    }

    pub(crate) fn unnamed(columns: usize) -> Self {
        Self::numeric("y", (0..columns).map(Self::default_name))
    }

    /// The name of a column that the data does not name.
    pub(crate) fn default_name(index: usize) -> String {
        format!("c{}", index + 1)
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.columns.iter().map(Column::width).sum()
    }

    /// The name of each feature.
    pub fn feature_names(&self) -> Vec<String> {
        let mut names = Vec::with_capacity(self.width());
        for Column { name, encoding } in &self.columns {
            match encoding {
                Encoding::Number => names.push(name.clone()),
                Encoding::Category { levels, .. } => {
                    names.extend(levels.iter().map(|level| format!("{name}={level}")));
                }
            }
        }
        names
    }
}
