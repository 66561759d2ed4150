//! From files to a data set.

use std::path::Path;

use ndarray::aview1;

use super::collect::Collector;
use super::npy::Array;
use super::responses::Responses;
use super::roles::Roles;
use super::source::{Reading, Source, label};
use super::table::{INDEX_NOTICE, Kind, Table};
use super::target_file::{check_length, outside_row, read_targets};
use super::{Missing, ReadOptions, Selection};
use crate::data::{Conventions, Dataset, Matrix, Offset, Order, Real, Schema};
use crate::threads::Threads;
use crate::{Error, Loss, Result};

enum Features {
    Owned(Matrix<'static>),
    /// An array that can be used where it lies.
    InPlace(Array),
}

/// The rows of one or more files, ready to train on.
pub struct TrainingData {
    features: Features,
    responses: Responses,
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
        if !selection.targets.is_empty() && selection.target_file.is_some() {
            return Err(Error::option("target", "cannot be given together with a target file"));
        }
        let conventions = Conventions { fill: selection.missing == Some(Missing::Fill), ..Conventions::default() }
            .overridden(options);
        let listed =
            selection.targets.iter().flat_map(|entry| entry.split(',').chain([entry.as_str()])).map(String::from);
        let expected = listed.chain(selection.features.iter().cloned()).collect();
        let reading = Reading { options, conventions: &conventions, expected, threads: Threads::new(options.threads)? };
        let outside_targets = selection.target_file.as_deref().map(|path| read_targets(&reading, path)).transpose()?;

        let (mut source, file) = (reading.open(first)?, label(first));
        let table = source.table();
        let (roles, description) = (Roles::new(table, selection, &file)?, table.description());
        let (decimal_comma, unnamed_columns) =
            (table.has_decimal_commas(), table.is_unnamed().then(|| table.names().len()));
        let wants = roles.wants();
        let names: Vec<String> = wants.iter().map(|want| table.names()[want.column].clone()).collect();
        let (feature_names, rest) = names.split_at(roles.features.len());
        let (target_names, rest) = rest.split_at(roles.targets.len());
        let targets =
            outside_targets.as_ref().map_or(target_names.to_vec(), |all| Schema::default_targets(all.ncols()));
        let offset = selection.offset.as_ref().map(|offset| Offset { column: rest[0].clone(), ..*offset });
        let mut schema = Schema { targets, offset, ..Schema::numeric("", feature_names) };
        let mut notices = Vec::from_iter(roles.skipped_index.then(|| INDEX_NOTICE.to_owned()));

        let is_plain = others.is_empty() && selection.missing.is_none() && options.missing_values.is_none();
        let (features, responses, rows_dropped) = match source {
            Source::Array(array) if is_plain && wants.iter().all(|want| want.kind == Kind::Number) => {
                outside_targets.iter().try_for_each(|targets| check_length(targets, &file, array.rows))?;
                let (rows, mut responses) = (array.rows, Responses::new(selection, schema.targets.len()));
                let (features, others) = take_array(array, &roles, selection.max_bytes)?;
                for row in 0..rows {
                    let width = wants.len() - roles.features.len();
                    let (targets, rest) = others[row * width..][..width].split_at(roles.targets.len());
                    responses.push(
                        row + 1,
                        outside_targets.as_ref().and_then(|all| outside_row(all, row)).unwrap_or(targets),
                        rest,
                    )?;
                }
                (features, responses, 0)
            }
            mut source => {
                let mut collector = Collector::new(&roles, selection, names, outside_targets);
                reading.read_all(source.table(), others, &wants, &mut |batch| collector.add(batch))?;
                let rows = collector.finish(&file, &mut notices)?;
                (schema.columns, schema.classes) = (rows.columns, rows.classes);
                (Features::Owned(rows.features), rows.responses, rows.rows_dropped)
            }
        };
        schema.conventions = Conventions { decimal_comma, unnamed_columns, ..conventions };
        Ok(Self { features, responses, schema, description, rows_dropped, notices })
    }

    /// The loss that suits the target: squared for numbers, and logistic or multinomial for text.
    pub fn usual_loss(&self) -> Loss {
        match self.schema.classes.len() {
            0 => Loss::Squared,
            1 | 2 => Loss::Logistic,
            _ => Loss::Multinomial,
        }
    }

    /// The rows, with the names of their columns.
    ///
    /// # Errors
    /// If there are no rows or all weights are zero.
    pub fn dataset(&self) -> Result<Dataset<'_>> {
        let x = match &self.features {
            Features::Owned(matrix) => matrix.view(),
            Features::InPlace(array) => array.in_place().expect("this was checked on reading"),
        };
        let Responses { targets, offsets, weights, .. } = &self.responses;
        let data = Dataset::of_vectors(x, targets.iter().map(|target| aview1(target).into()).collect())?;
        let data = offsets
            .iter()
            .try_fold(data.with_schema(self.schema.clone())?, |data, offsets| data.with_offsets(aview1(offsets)))?;
        weights.iter().try_fold(data, |data, weights| data.with_weights(aview1(weights)))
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

/// The features of an array, in place or in its own precision, and its other used columns, row after row.
fn take_array(array: Array, roles: &Roles, max_bytes: Option<usize>) -> Result<(Features, Vec<f64>)> {
    let features: Vec<usize> = roles.features.iter().map(|want| want.column).collect();
    let others: Vec<usize> = roles.wants()[features.len()..].iter().map(|want| want.column).collect();
    if others.is_empty() && features.iter().copied().eq(0..array.names().len()) && array.in_place().is_some() {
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
    match array.is_single() {
        true => array.select::<f32>(&features, &others).map(|(values, vectors)| (owned(values, array.rows), vectors)),
        false => array.select::<f64>(&features, &others).map(|(values, vectors)| (owned(values, array.rows), vectors)),
    }
}
