//! From files to a data set.

use std::path::Path;

use ndarray::aview1;

use super::collect::Collector;
use super::npy::Array;
use super::roles::Roles;
use super::source::{Reading, Source, label};
use super::table::{INDEX_NOTICE, Kind, Table};
use super::{Missing, ReadOptions, Selection};
use crate::data::{Conventions, Dataset, Matrix, Order, Real, Schema};
use crate::threads::Threads;
use crate::{Error, Result};

enum Features {
    Owned(Matrix<'static>),
    /// An array that can be used where it lies.
    InPlace(Array),
}

/// The rows of one or more files, ready to train on.
pub struct TrainingData {
    features: Features,
    targets: Vec<f64>,
    weights: Option<Vec<f64>>,
    schema: Schema,
    /// The format of the first file, and whatever had to be worked out to read it.
    pub description: String,
    /// The rows left out for missing values.
    pub rows_dropped: usize,
    /// What was left out, filled or converted.
    pub notices: Vec<String>,
}

impl TrainingData {
    /// Reads `paths`, which have the same columns. A path of `-` is standard input.
    ///
    /// # Errors
    /// If a file cannot be read, or could be read in more than one way. The error names the line.
    pub fn read(paths: &[impl AsRef<Path>], options: &ReadOptions, selection: &Selection) -> Result<Self> {
        let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
        let (first, others) = paths.split_first().ok_or_else(|| Error::input("no file was given", "name one"))?;
        if selection.target.is_some() == selection.target_file.is_some() {
            return Err(Error::option("target", "or a target file must be given, and not both"));
        }
        let conventions = Conventions { fill: selection.missing == Some(Missing::Fill), ..Conventions::default() }
            .overridden(options);
        let expected = selection.target.iter().chain(&selection.features).cloned().collect();
        let reading = Reading { options, conventions: &conventions, expected, threads: Threads::new(options.threads)? };
        let outside_targets = selection.target_file.as_deref().map(|path| read_targets(&reading, path)).transpose()?;

        let (mut source, file) = (reading.open(first)?, label(first));
        let table = source.table();
        let (roles, description) = (Roles::new(table, selection, &file)?, table.description());
        let (decimal_comma, unnamed_columns) =
            (table.has_decimal_commas(), table.is_unnamed().then(|| table.names().len()));
        let wants = roles.wants();
        let names: Vec<String> = wants.iter().map(|want| table.names()[want.column].clone()).collect();
        let target = if roles.target.is_some() { names[roles.features.len()].clone() } else { "y".into() };
        let mut notices = Vec::from_iter(roles.skipped_index.then(|| INDEX_NOTICE.to_owned()));

        let is_plain = others.is_empty() && selection.missing.is_none() && options.missing_values.is_none();
        let (features, columns, targets, weights, rows_dropped) = match source {
            Source::Array(array) if is_plain && wants.iter().all(|want| want.kind == Kind::Number) => {
                let (features, mut vectors) = take_array(array, &roles, selection.max_bytes)?;
                let weights = roles.weights.and_then(|_| vectors.pop());
                let targets = outside_targets.or(vectors.pop()).unwrap_or_default();
                (features, Schema::numeric("", &names[..roles.features.len()]).columns, targets, weights, 0)
            }
            mut source => {
                let mut collector = Collector::new(&roles, selection, names, outside_targets);
                reading.read_all(source.table(), others, &wants, &mut |batch| collector.add(batch))?;
                let rows = collector.finish(&file, &mut notices)?;
                let features = owned(rows.features, rows.targets.len());
                (features, rows.columns, rows.targets, rows.weights, rows.rows_dropped)
            }
        };
        let schema =
            Schema { target, columns, conventions: Conventions { decimal_comma, unnamed_columns, ..conventions } };
        Ok(Self { features, targets, weights, schema, description, rows_dropped, notices })
    }

    /// The rows, with the names of their columns.
    ///
    /// # Errors
    /// If there are no rows, all weights are zero, or a target file has another length.
    pub fn dataset(&self) -> Result<Dataset<'_>> {
        let x = match &self.features {
            Features::Owned(matrix) => matrix.view(),
            Features::InPlace(array) => array.in_place().expect("this was checked on reading"),
        };
        let data = Dataset::new(x, aview1(&self.targets))?.with_schema(self.schema.clone())?;
        self.weights.iter().try_fold(data, |data, weights| data.with_weights(aview1(weights)))
    }
}

impl Conventions {
    /// These conventions, except where `options` say otherwise.
    pub(super) fn overridden(self, options: &ReadOptions) -> Self {
        let markers = options
            .missing_values
            .as_ref()
            .map(|markers| markers.iter().map(|marker| marker.trim().to_owned()).collect());
        Self {
            missing_values: markers.unwrap_or(self.missing_values),
            date_format: options.date_format.clone().or(self.date_format),
            ..self
        }
    }
}

fn owned<T: Real>(values: Vec<T>, rows: usize) -> Features {
    let columns = values.len().checked_div(rows).unwrap_or(0);
    Features::Owned(Matrix::new(values.into(), rows, columns, Order::RowMajor))
}

/// The features of an array, in place or in its own precision, and its target and weight columns.
fn take_array(array: Array, roles: &Roles, max_bytes: Option<usize>) -> Result<(Features, Vec<Vec<f64>>)> {
    let features: Vec<usize> = roles.features.iter().map(|want| want.column).collect();
    if features.iter().copied().eq(0..array.names().len()) && array.in_place().is_some() {
        return Ok((Features::InPlace(array), Vec::new()));
    }
    let bytes = array.rows * features.len() * if array.is_single() { 4 } else { 8 };
    if max_bytes.is_some_and(|limit| bytes > limit) {
        let problem =
            format!("a copy of these columns takes {} MiB, which is more memory than is allowed", bytes >> 20);
        return Err(Error::input(
            problem,
            "save the features alone as float32 or float64 and pass --target-file: they are then read in place",
        ));
    }
    let others: Vec<usize> = roles.target.into_iter().chain(roles.weights).collect();
    match array.is_single() {
        true => array.select::<f32>(&features, &others).map(|(values, vectors)| (owned(values, array.rows), vectors)),
        false => array.select::<f64>(&features, &others).map(|(values, vectors)| (owned(values, array.rows), vectors)),
    }
}

/// The one column of a `.npy` file.
pub(super) fn read_targets(reading: &Reading<'_>, path: &Path) -> Result<Vec<f64>> {
    match reading.open(path)? {
        Source::Array(array) if array.names().len() == 1 => Ok(array.select(&[0], &[])?.0),
        _ => Err(Error::input(
            format!("{} is not a .npy file of one column", label(path)),
            "save the targets with numpy.save",
        )),
    }
}
