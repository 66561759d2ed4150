//! The driver's side of a fit on a cluster. It keeps a sample of the rows, which gives the solvers their
//! curvature as any other rows would; every J and every gradient is the workers' sum over all rows.

use std::sync::Arc;
use std::time::Instant;

use ndarray::Array1;

use super::{Loaded, Solver, Trainer};
use crate::data::{Dataset, Entries, Matrix, Occupied, Offset, Order, Precision, Real, Schema};
use crate::engine::cpu::{Cpu, Survey};
use crate::engine::remote::{Cluster, Frame, PartSurvey, Question, Remote, Reply, Rows};
use crate::engine::{DeviceKind, Placement, Resident};
use crate::objective::{Units, null_direction_of_all};
use crate::problem::vector::add_scaled;
use crate::problem::{GlobalStatistics, Penalty, Task, check_found};
use crate::{Error, Result};

impl Trainer {
    /// As [`load`](Self::load), for the rows that the parts of `cluster` hold. They have this `schema`.
    /// Cross-validation, standard errors and mini-batches need all rows on one machine.
    ///
    /// # Errors
    /// As [`load`](Self::load), and [`Error::Cluster`].
    pub fn load_cluster(&self, cluster: Arc<dyn Cluster>, schema: &Schema) -> Result<Loaded<'static>> {
        let (started, solver, cpu) = (Instant::now(), self.check()?, Cpu::new(self.threads)?);
        let (Reply { fingerprint, mut surveys, .. }, workers) = Reply::of(&*cluster, &None)?;
        surveys.sort_by_key(|survey| survey.index);
        let (parts, all) = (surveys.len(), pooled(surveys)?);
        let found = [all.statistics.means.len(), all.statistics.target_means.len(), all.class_weights.len()];
        if found != [schema.width(), schema.targets.len(), schema.classes.len()] {
            return Err(Error::Shape(format!(
                "the parts have {found:?} features, targets and classes, unlike the schema"
            )));
        }
        let frame = Frame {
            statistics: all.statistics.clone(),
            weight: all.weight,
            offset_centre: all.offset_centre,
            rows_a_worker: all.rows.div_ceil(workers),
            passes: if solver == Solver::Gd {
                self.expected_descent()
            } else if schema.classes.len() > 2 || all.form.is_sparse {
                25
            } else {
                10
            },
        };
        let remote = Remote { cluster, frame, fingerprint, precision: Precision::F64 };
        let Reply { rows: mut sample, shares, .. } =
            remote.ask(Question::Sample { size: sample_size(&all, schema), seed: self.seed })?;
        sample.sort_by_key(|rows| rows.index);

        // A sample can miss the few rows that tell two columns apart. Without a penalty, that would decide the fit.
        let (mut passes, mut last_rank) = (1, 0);
        let mut resident = loop {
            let mut resident = self.on_sample(&sample, &all, schema, cpu)?;
            let plain = self.clone().penalty(Penalty::default());
            let null = match self.definition.penalty.is_zero() {
                true => null_direction_of_all(&plain.objective(&mut resident, Units::Balanced))?,
                false => None,
            };
            let Some((rank, direction)) = null.filter(|null| null.0 > last_rank) else { break resident };
            let mut more = remote.ask(Question::Responding(direction, (16 * schema.width() / parts).max(16)))?.rows;
            (passes, last_rank) = (passes + 1, rank);
            if more.iter().all(|rows| rows.weights.is_empty()) {
                break resident;
            }
            more.sort_by_key(|rows| rows.index);
            sample.extend(more);
        };
        let kind =
            shares.iter().map(|share| share.kind).find(|&kind| kind != DeviceKind::Cpu).unwrap_or(DeviceKind::Cpu);
        let name = format!("a cluster of {workers} worker{}", if workers == 1 { "" } else { "s" });
        resident.use_cluster(
            remote,
            Placement { kind, name, reason: format!("the rows are there, in {parts} parts"), split: shares },
            passes,
        );
        let offset = all.form.has_offsets.then(|| schema.offset.clone().unwrap_or_else(Offset::unnamed));
        Ok(Loaded {
            resident,
            occupied: Occupied::default(),
            selection: None,
            offset,
            loss: self.loss,
            unreported: started.elapsed(),
        })
    }

    /// The theta that fits the sample alone, if it has one. Starting there saves the cluster its first few passes.
    pub(super) fn fit_of_sample(&self, resident: &Resident<'_>) -> Option<Vec<f64>> {
        let mut alone = Resident::of(resident.task.alone(), resident.survey.clone(), resident.cpu, Precision::F32);
        let quick = self.clone().max_iter(30).precision(Precision::F32);
        let mut objective = quick.objective(&mut alone, Units::Balanced);
        let solved = quick.solve(&mut objective, Solver::Auto, None, None, &mut |_| self.interruption.flow()).ok()?;
        let mut theta = solved.stop.is_convergence().then(|| objective.units.to_scaled(&solved.parameters))?;
        objective.coordinates.clear_inactive(&mut theta);
        Some(theta)
    }

    /// The `sample`, in the units of `all` rows.
    fn on_sample(&self, sample: &[Rows], all: &PartSurvey, schema: &Schema, cpu: Cpu) -> Result<Resident<'static>> {
        let joined = |field: fn(&Rows) -> &[f64]| sample.iter().flat_map(field).copied();
        let x = if all.form.precision == Precision::F32 { matrix::<f32> } else { matrix::<f64> };
        let target = |k| Array1::from_iter(joined(|rows| &rows.targets).skip(k).step_by(schema.targets.len())).into();
        let data = Dataset::of_vectors(
            x(sample, schema.width(), all.form.is_sparse)?,
            (0..schema.targets.len()).map(target).collect(),
        )?;
        let mut data =
            data.with_schema(schema.clone())?.with_weights(Array1::from_iter(joined(|rows| &rows.weights)))?;
        if joined(|rows| &rows.offsets).next().is_some() {
            data = data.with_offsets(Array1::from_iter(joined(|rows| &rows.offsets)))?;
        }
        data.class_shares = all.class_weights.iter().map(|weight| weight / all.weight).collect();
        if let Some(class) = data.class_shares.iter().position(|&share| share == 0.0) {
            return Err(Error::Shape(format!("no row with weight has the class {:?}", schema.classes[class])));
        }
        check_found(&data, self.loss, || all.statistics.target_means[0] == 0.0)?;

        let precision = self.arithmetic_for(&data);
        let survey = Survey { statistics: all.statistics.clone(), ..Survey::new(&data, cpu, precision)? };
        let mut task = Task::around(all.offset_centre, data, self.loss, &all.statistics);
        task.global =
            Some(GlobalStatistics { rows: all.rows, weight: all.weight, least_share: all.least_weight / all.weight });
        Ok(Resident::of(task, survey, cpu, precision))
    }
}

fn pooled(surveys: Vec<PartSurvey>) -> Result<PartSurvey> {
    let mut surveys = surveys.into_iter();
    let mut all =
        surveys.next().ok_or_else(|| Error::input("no row has a weight above 0", "give at least one that has"))?;
    for part in surveys {
        if part.form != all.form || part.statistics.means.len() != all.statistics.means.len() {
            return Err(Error::Shape(format!("part {} of X has another width or type than the first", part.index)));
        }
        (all.rows, all.stored, all.weight) = (all.rows + part.rows, all.stored + part.stored, all.weight + part.weight);
        all.statistics.pool(&part.statistics, part.weight / all.weight);
        all.offset_centre += (part.offset_centre - all.offset_centre) * (part.weight / all.weight);
        all.least_weight = all.least_weight.min(part.least_weight);
        add_scaled(&mut all.class_weights, 1.0, &part.class_weights);
    }
    Ok(all)
}

/// Enough rows that a step gains about two digits, in at most 16 million values unless a factor needs more.
fn sample_size(all: &PartSurvey, schema: &Schema) -> usize {
    let (width, a_row) = (schema.width() + 1, all.stored.div_ceil(all.rows) + schema.targets.len());
    let least = if width <= 4097 && !all.form.is_sparse { 4 * width } else { 64 };
    (100 * width * schema.classes.len().div_ceil(3).max(1)).max(20_000).min((1 << 24) / a_row).max(least)
}

fn matrix<T: Real>(sample: &[Rows], columns: usize, is_sparse: bool) -> Result<Matrix<'static>> {
    if !is_sparse {
        let values = Vec::from_iter(sample.iter().flat_map(|rows| &rows.x.values).map(|&value| T::nearest(value)));
        let rows = values.len() / columns;
        return Ok(Matrix::new(values.into(), rows, columns, Order::RowMajor));
    }
    let mut entries = Entries::default();
    for (rows, row) in sample.iter().flat_map(|rows| (0..rows.x.rows()).map(move |row| (rows, row))) {
        rows.x.row(row).for_each(|(j, value)| entries.push(j, T::nearest(value)));
        entries.end_row();
    }
    entries.into_matrix(columns)
}
