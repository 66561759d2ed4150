//! From files to a data set.

use std::path::Path;

use half::f16;

use super::cells::{FeatureCells, Narrowed};
use super::collect::Collector;
use super::content::Content;
use super::features::Features;
use super::files::Files;
use super::npy::Array;
use super::responses::Responses;
use super::roles::Roles;
use super::source::{Reading, Source, label};
use super::store::{Store, Stored};
use super::table::{Kind, Table};
use super::target_file::TargetFile;
use super::{Missing, ReadOptions, Selection};
use crate::data::{Conventions, Dataset, ElementType, MAX_OUTPUTS, Offset, Order, Pager, Schema, Vector};
use crate::threads::Threads;
use crate::{Error, Loss, Result};

/// The rows of one or more files, ready to train on.
pub struct TrainingData {
    features: Features,
    responses: Responses<Stored<f64>>,
    /// There is one if the rows are too many for the memory allowed.
    pager: Option<Pager>,
    schema: Schema,
    /// The format of the first file, and whatever had to be worked out to read it.
    pub description: String,
    /// The rows left out for missing values.
    pub rows_dropped: usize,
    /// What was left out, filled or converted.
    pub notices: Vec<String>,
}

impl TrainingData {
    /// Reads `paths`, which have the same columns. A path of `-` is standard input, and a folder stands for its files.
    ///
    /// # Errors
    /// If a file cannot be read, or could be read in more than one way. The error names the line.
    pub fn read(paths: &[impl AsRef<Path>], options: &ReadOptions, selection: &Selection) -> Result<Self> {
        let files = Files::list(paths)?;
        if !selection.targets.is_empty() && selection.target_file.is_some() {
            return Err(Error::option("target", "cannot be given together with a target file"));
        }
        let conventions = Conventions { fill: selection.missing == Some(Missing::Fill), ..Conventions::default() }
            .overridden(options);
        let listed =
            selection.targets.iter().flat_map(|entry| entry.split(',').chain([entry.as_str()])).map(String::from);
        let expected = listed.chain(selection.features.iter().cloned()).collect();
        let reading = Reading { options, conventions: &conventions, expected, threads: Threads::new(options.threads)? };
        let allows_missing = selection.missing.is_some() || options.missing_values.is_some();
        let outside_targets = selection
            .target_file
            .as_deref()
            .map(|path| TargetFile::open(&reading, path, allows_missing))
            .transpose()?;

        let (mut source, file) = (reading.open_listed(&files, 0)?, label(&files.paths[0]));
        let table = source.table();
        let (roles, description) = (Roles::new(table, selection, &file)?, table.description());
        let (decimal_comma, unnamed_columns) =
            (table.has_decimal_commas(), table.is_unnamed().then(|| table.names().len()));
        let wants = roles.wants();
        let names: Vec<String> = wants.iter().map(|want| table.names()[want.column].clone()).collect();
        let (feature_names, rest) = names.split_at(roles.features.len());
        let (target_names, rest) = rest.split_at(roles.targets.len());
        let targets =
            outside_targets.as_ref().map_or(target_names.to_vec(), |all| Schema::default_targets(all.targets()));
        let offset = selection.offset.as_ref().map(|offset| Offset { column: rest[0].clone(), ..*offset });
        let mut schema = Schema { targets, offset, ..Schema::numeric("", feature_names) };
        let mut notices = Vec::from_iter(roles.index_notice.clone());

        let is_plain = files.paths.len() == 1 && !allows_missing;
        let (features, responses, rows_dropped) = match source {
            Source::Array(array) if is_plain && wants.iter().all(|want| want.kind == Kind::Number) => {
                outside_targets.iter().try_for_each(|targets| targets.check_length(&file, array.rows))?;
                let mut responses = Responses::new(selection, options, schema.targets.len());
                let take = match array.element_type() {
                    ElementType::F16 => take_array::<f16>,
                    ElementType::I8 => take_array::<i8>,
                    ElementType::U8 => take_array::<u8>,
                    ElementType::F32 | ElementType::Bf16 => take_array::<f32>,
                    ElementType::F64 => take_array::<f64>,
                };
                (take(&array, &roles, options, outside_targets, &mut responses)?, responses, 0)
            }
            mut source => {
                let cells = FeatureCells::new(source.table(), &roles.features, conventions.fill, options);
                let mut collector = Collector::new(&roles, selection, options, names, cells, outside_targets);
                let sink = &mut |batch| collector.add(batch);
                notices.extend(reading.read_marking_totals(source.table(), &files, &wants, sink)?);
                let rows = collector.finish(&file, &mut notices)?;
                (schema.columns, schema.classes) = (rows.columns, rows.classes);
                (rows.features, rows.responses, rows.rows_dropped)
            }
        };
        schema.conventions = Conventions { decimal_comma, unnamed_columns, ..conventions.clone() };
        let responses = responses.finish()?;
        let columns = responses.targets.iter().chain(&responses.offsets).chain(&responses.weights);
        let files =
            Vec::from_iter(features.contents().chain(columns.filter_map(Stored::content)).filter_map(Content::mapping));
        // What fits stays mapped from pass to pass.
        let (bytes, limit) =
            (files.iter().map(|map| map.len()).sum::<usize>(), options.max_memory.unwrap_or(usize::MAX));
        let is_streamed = features.order == Order::RowMajor && bytes > options.room_for_features();
        if is_streamed {
            notices.push(format!(
                "streaming {} MiB of rows from disk, to stay within {} MiB of memory",
                bytes >> 20,
                limit >> 20
            ));
        }
        let pager = is_streamed.then(|| Pager::new(files, limit / 4));
        let data = Self { features, responses, pager, schema, description, rows_dropped, notices };
        if selection.loss.unwrap_or(data.usual_loss()).classifies() && !roles.has_declared_classes {
            data.check_classes(reading.threads)?;
        }
        Ok(data)
    }

    /// Fails if the target has so many distinct values that it is more likely a measurement or an identifier.
    fn check_classes(&self, threads: Threads) -> Result<()> {
        /// Up to this many classes are plausible however few the rows are.
        const FEW_CLASSES: usize = 20;
        let data = self.dataset()?;
        let most = (data.counted_rows() / 2).max(FEW_CLASSES);
        if most < MAX_OUTPUTS && data.classes(threads)?.names.len() > most {
            let target = &self.schema.targets[0];
            return Err(Error::input(
                format!("the target {target:?} has too many distinct values to be classes"),
                format!(
                    "for a continuous target, use another loss; if most classes have one row, pass --categorical {target}"
                ),
            ));
        }
        Ok(())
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
        let (mut x, Responses { targets, offsets, weights, .. }) = (self.features.matrix(), &self.responses);
        x.pager = self.pager.as_ref();
        let vector = |column| Vector::paged(Stored::values(column), self.pager.as_ref());
        let data = Dataset::of_vectors(x, targets.iter().map(vector).collect())?.with_schema(self.schema.clone())?;
        let data = offsets.iter().map(vector).try_fold(data, Dataset::with_offsets)?;
        weights.iter().map(vector).try_fold(data, Dataset::with_weights)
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

/// The features of an array, in place or in its own type. Its other used columns go to `responses`.
fn take_array<T: Narrowed>(
    array: &Array,
    roles: &Roles,
    options: &ReadOptions,
    mut outside_targets: Option<TargetFile>,
    responses: &mut Responses,
) -> Result<Features> {
    let (used, width) = (Vec::from_iter(roles.wants().iter().map(|want| want.column)), array.names().len());
    let (features, others) = used.split_at(roles.features.len());
    let mut respond = |row: usize, own: &[f64]| {
        let (targets, rest) = own.split_at(roles.targets.len());
        let outside = outside_targets.as_mut().map_or(Ok(None), |file| file.row(row))?;
        responses.push(row + 1, outside.unwrap_or(targets), rest)
    };
    // Streaming needs each row in one piece.
    let can_stay = array.order == Order::RowMajor || array.rows * width * size_of::<T>() <= options.room_for_features();
    if let Some(values) =
        array.in_place::<T>().filter(|_| can_stay && used.iter().copied().eq(0..width) && others.is_empty())
    {
        (0..array.rows).try_for_each(|row| respond(row, &[]))?;
        let mut features = Features::dense(values, array.rows, width);
        features.order = array.order;
        return Ok(features);
    }
    let is_large = array.rows * features.len() * size_of::<T>() > options.room_for_features();
    let (mut store, mut own) = (Store::new(if is_large { 0 } else { usize::MAX }, options), Vec::new());
    array.each_block(|first, block| {
        array.check_finite(first, block, used.iter().copied())?;
        for (row, values) in (first..).zip(block.chunks(width)) {
            store.extend(features.iter().map(|&column| T::narrowed(values[column])))?;
            own.clear();
            own.extend(others.iter().map(|&column| values[column]));
            respond(row, &own)?;
        }
        Ok(())
    })?;
    Ok(Features::dense(store.finish()?, array.rows, features.len()))
}
