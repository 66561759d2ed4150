//! A worker's side of a fit on a cluster.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Trainer;
use crate::data::Dataset;
use crate::engine::choice::equals;
use crate::engine::cpu::{Cpu, Survey};
use crate::engine::gpu::adapters;
use crate::engine::remote::{Form, Frame, PartSurvey, Question, Reply, Request, Rows, decode, encode};
use crate::engine::{Device, Resident, Sample, Share};
use crate::problem::{Link, Task, prepare_part};
use crate::{Error, Result};

/// Some of the rows of a [`Cluster`](crate::Cluster), on the worker that holds them.
///
/// It keeps nothing that one made anew from the same rows would lack, so any may replace it at any time.
pub struct Part<'a> {
    trainer: Trainer,
    slot: usize,
    survey: PartSurvey,
    fingerprint: u64,
    /// The rows: first as they were surveyed, and from the first question on in the units of the whole cluster.
    waiting: Option<(Dataset<'a>, Survey)>,
    resident: Option<(Resident<'a>, Frame)>,
}

impl Trainer {
    /// Checks and surveys `data`, as part number `index` of a cluster's rows. Its schema must name the classes
    /// of all parts, and its targets be positions among those. Workers of one machine that have different
    /// `slot`s take different GPUs.
    ///
    /// # Errors
    /// As [`load`](Self::load).
    pub fn part<'a>(&self, data: Dataset<'a>, index: usize, slot: usize) -> Result<Part<'a>> {
        let (cpu, has_offsets) = (Cpu::new(self.threads)?, data.offsets.is_some());
        let data = prepare_part(data.gathered(), self.loss, cpu.threads)?;
        let found = Survey::new(&data, cpu, self.arithmetic_for(&data))?;
        let (mut class_weights, mut least_weight) = (vec![0.0; data.class_names().len()], f64::INFINITY);
        for (row, weight) in (0..data.rows()).map(|row| (row, data.given_weight(row))).filter(|own| own.1 > 0.0) {
            least_weight = if weight < least_weight { weight } else { least_weight };
            if self.loss.classifies() {
                let class = data.y[0].get(row);
                let stranger = || Error::Shape(format!("y[{row}] is {class}, which is the position of no class"));
                *class_weights
                    .get_mut(class as usize)
                    .filter(|_| class as usize as f64 == class)
                    .ok_or_else(stranger)? += weight;
            }
        }
        let survey = PartSurvey {
            index,
            statistics: found.statistics.clone(),
            form: Form { precision: data.x.precision(), is_sparse: data.x.is_sparse(), has_offsets },
            stored: data.x.stored(),
            rows: data.counted_rows(),
            weight: data.total_weight(),
            least_weight,
            class_weights,
            offset_centre: data.offset_centre(self.loss.link() == Link::Log),
        };
        Ok(Part {
            trainer: self.clone(),
            slot,
            fingerprint: fingerprint(&data, index),
            survey,
            waiting: Some((data, found)),
            resident: None,
        })
    }
}

/// A hash of the shape, and of a few hundred rows. Statistics would round otherwise on another machine.
fn fingerprint(data: &Dataset<'_>, index: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    [index, data.rows(), data.x.stored()].into_iter().for_each(|count| hasher.write_usize(count));
    for row in (0..data.rows()).step_by(data.rows().div_ceil(256)) {
        data.x.for_each_stored(row, |(j, value)| (j, value.to_bits()).hash(&mut hasher));
        let others = data.y.iter().chain(&data.offsets).map(|column| column.get(row)).chain([data.given_weight(row)]);
        others.for_each(|value| hasher.write_u64(value.to_bits()));
    }
    hasher.finish()
}

impl<'a> Part<'a> {
    /// One answer to `request` for all of a worker's `parts`.
    ///
    /// # Errors
    /// If a GPU that was asked for is missing or fails, or the request comes from another version.
    pub fn answer<'p>(parts: impl IntoIterator<Item = &'p mut Self>, request: &[u8]) -> Result<Vec<u8>>
    where
        'a: 'p,
    {
        let request: Request<Frame> = decode(request)?;
        let add = |total: Reply, part: &mut Self| part.reply(&request).map(|own| total.plus(own));
        Ok(encode(&parts.into_iter().try_fold(Reply::default(), add)?))
    }

    fn reply(&mut self, request: &Request<Frame>) -> Result<Reply> {
        let reply = Reply { fingerprint: self.fingerprint, ..Reply::default() };
        let Some((frame, question)) = request else { return Ok(Reply { surveys: vec![self.survey.clone()], ..reply }) };
        if let Some((data, survey)) = self.waiting.take() {
            self.resident = Some((self.load(data, survey, frame)?, frame.clone()));
        }
        let Some((resident, _)) = self.resident.as_mut().filter(|own| own.1 == *frame) else {
            return Err(Error::Cluster("a part could not be loaded, or was loaded for another fit".into()));
        };
        let (task, survey) = (resident.task.clone(), &self.survey);
        Ok(match question {
            Question::Sample { size, seed } => {
                let size = (*size as f64 * share_of_curvature(survey, frame)) as usize + 32;
                let sample = resident.sample(size, seed.wrapping_add((survey.index as u64) << 32));
                let whole = Share {
                    kind: resident.placement.kind,
                    name: resident.placement.name.clone(),
                    rows: task.data.rows(),
                };
                let shares =
                    if resident.placement.split.is_empty() { vec![whole] } else { resident.placement.split.clone() };
                Reply { rows: vec![copied(&task.data, &sample, survey.index)], shares, ..reply }
            }
            Question::Responding(direction, most) => {
                let sample = Sample::of_rows(&task.data, resident.responding_rows(direction, *most));
                Reply { rows: vec![copied(&task.data, &sample, survey.index)], ..reply }
            }
            Question::Sums(precision, parameters) => {
                // Each part scales its weights to a mean of 1.
                let factor = survey.weight / frame.weight / task.data.rows() as f64;
                Reply { sums: Some(resident.sums(parameters.clone(), *precision)?.times(factor)), ..reply }
            }
        })
    }

    fn load(&self, data: Dataset<'a>, survey: Survey, frame: &Frame) -> Result<Resident<'a>> {
        let (trainer, precision) = (&self.trainer, self.trainer.arithmetic_for(&data));
        let task = Task::around(frame.offset_centre, data, trainer.loss, &frame.statistics);
        let in_turn = || {
            let mut usable = if let Device::GpuAt(_) = trainer.device { return adapters() } else { equals(adapters()) };
            let turn = self.slot % usable.len().max(1);
            usable.rotate_left(turn);
            usable
        };
        let cpu = Cpu::new(trainer.threads)?;
        // Workers that share a machine take its GPUs in turn, whichever of them is open.
        let choice = trainer.choose(&task, frame.rows_a_worker, (frame.passes, 0.0), cpu, None, in_turn)?;
        Resident::of(task, survey, cpu, precision).placed(choice, &trainer.gpu_policy())
    }
}

/// Half goes by a part's weight, and half by how far its rows lie from the centre of all.
fn share_of_curvature(part: &PartSurvey, frame: &Frame) -> f64 {
    let (own, all) = (&part.statistics, &frame.statistics);
    let varying = (0..all.means.len()).filter(|&j| all.deviations[j] > 0.0);
    let spread = |j: usize| (own.deviations[j].hypot(own.means[j] - all.means[j]) / all.deviations[j]).powi(2);
    let (sum, count) = varying.map(spread).fold((1.0, 1.0), |(sum, count), spread| (sum + spread, count + 1.0));
    part.weight / frame.weight * (0.5 + 0.5 * sum / count)
}

fn copied(data: &Dataset<'_>, sample: &Sample, index: usize) -> Rows {
    let mut rows = Rows { index, ..Rows::default() };
    for (&row, factor) in sample.rows.iter().zip(&sample.root_weights) {
        if data.x.is_sparse() {
            data.x.entries(row).for_each(|(j, value)| rows.x.push(j, value));
        } else {
            rows.x.values.extend((0..data.columns()).map(|j| data.x.get(row, j)));
        }
        rows.x.end_row();
        rows.targets.extend(data.y.iter().map(|y| y.get(row)));
        rows.offsets.extend(data.offsets.iter().map(|offsets| offsets.get(row)));
        rows.weights.push(factor * factor * data.total_weight());
    }
    rows
}
