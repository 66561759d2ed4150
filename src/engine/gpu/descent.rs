//! Gradient descent on the device: update, pass and stop test, many times in one round trip.

use std::time::{Duration, Instant};

use wgpu::Buffer;

use super::commands::{Commands, Stage};
use super::context::{Gpu, failure};
use super::shaders::{Control, Plan, Shader, Variable};
use super::variant::Abilities;
use crate::Result;
use crate::engine::{Descended, Descent};
use crate::problem::{Iterate, Progress};

/// A round of steps grows to between this and twice this, which is far longer than a round trip.
/// Its length never changes a result.
const ROUND_TIME: Duration = Duration::from_millis(40);
const MOST_STEPS: usize = 256;

/// The sizes of the workgroups of the update and of the stop test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LoopThreads {
    pub update: usize,
    pub stop: usize,
}

impl LoopThreads {
    /// For outputs of this `width`.
    pub fn new((width, outputs): (usize, usize), abilities: Abilities) -> Self {
        let threads = |count: usize| abilities.max_threads.min(if count <= 256 { 64 } else { 1024 });
        Self { update: threads(width), stop: threads(width * outputs) }
    }
}

/// What one round did.
pub(super) struct Round {
    pub steps: Descended,
    pub reached: Iterate,
    /// The total weight that its last pass saw.
    pub weight: f64,
}

pub(super) struct DeviceLoop {
    control: Buffer,
    update: Stage,
    stop: Stage,
    plan: Buffer,
    variables: Buffer,
    history: Buffer,
    recorded_entries: usize,
    steps_a_round: usize,
}

impl DeviceLoop {
    /// The buffers are those of the pass that it runs between its stages.
    pub fn new(
        gpu: &Gpu,
        threads: LoopThreads,
        (width, outputs): (usize, usize),
        [control, parameters, sums]: [&Buffer; 3],
    ) -> Self {
        let count = width * outputs;
        let recorded_entries = if count <= Progress::SHORT { count } else { 0 };
        let plan = gpu.uniform::<Plan>();
        let variables = gpu.storage(count * size_of::<Variable>());
        let history = gpu.storage(4 * MOST_STEPS * (4 + recorded_entries));
        let moves = gpu.storage(16 * outputs);

        let common = [(0, control), (1, &plan), (2, &variables), (5, &moves)];
        let stage =
            |shader, own: &[(u32, &Buffer)], groups| Stage::new(gpu, shader, &[&common, own].concat(), [groups, 1, 1]);
        let update = stage(Shader::update(threads.update), &[(3, parameters)], outputs);
        let stop = stage(Shader::stop(threads.stop), &[(3, sums), (4, &history)], 1);
        Self { control: control.clone(), update, stop, plan, variables, history, recorded_entries, steps_a_round: 1 }
    }

    /// Whether the numbers of this descent, and their squares, fit in `f32`, and one workgroup can loop over its variables.
    pub fn can_run(&Descent { coordinates, update, rule }: &Descent<'_>) -> bool {
        let map = [&coordinates.scales, &coordinates.shifts, &coordinates.penalties];
        coordinates.width() * coordinates.offsets.len() <= 1 << 21
            && map.into_iter().flatten().all(|value| value.abs() < 1e12)
            && coordinates.l1_terms.iter().all(|term| term.above < 1e12)
            && (1e-12..1e12).contains(&rule.gradient_unit)
            && update.learning_rate > 1e-30
    }

    /// Takes one round of steps, each with these stages of a `pass`.
    pub fn run(
        &mut self,
        commands: &mut Commands<'_>,
        pass: &[Stage],
        descent: &Descent<'_>,
        from: &Iterate,
    ) -> Result<Round> {
        let started = Instant::now();
        let steps = self.steps_a_round.min(descent.rule.max_iterations - from.iteration);
        self.send(commands, descent, from)?;
        let control = Control { iteration: from.iteration as u32, value: from.value as f32, ..Control::default() };
        commands.write(&self.control, 0, &[control])?;

        let iteration = [&self.update].into_iter().chain(pass).chain([&self.stop]);
        commands.dispatch(std::iter::repeat_n(iteration, steps).flatten())?;
        let [control, variables, history] = commands.read([&self.control, &self.variables, &self.history])?;
        let control: Control = bytemuck::cast_slice(&control)[0];
        let (taken, stopped) = (control.recorded as usize, control.stopped != 0);
        if taken != steps && !stopped {
            return Err(failure(format!("it took {taken} of {steps} steps")));
        }
        if steps == self.steps_a_round {
            let affordable = ROUND_TIME.div_duration_f64(started.elapsed()) * steps as f64;
            self.steps_a_round = (affordable.ceil() as usize).clamp(1, MOST_STEPS).min(8 * steps);
        }

        let records = history.chunks_exact(4 + self.recorded_entries);
        let progress = records.take(taken).zip(from.iteration + 1..).map(|(record, iteration)| Progress {
            iteration,
            value: record[0].into(),
            gradient_norm: record[1].into(),
            step: record[2].into(),
            decrease: record[3].into(),
            theta: (record.len() > 4).then(|| record[4..].iter().map(|&entry| entry.into()).collect()),
        });
        let variables: &[Variable] = bytemuck::cast_slice(&variables);
        let field = |get: fn(&Variable) -> f32| variables.iter().map(|variable| get(variable).into()).collect();
        let reached = Iterate {
            iteration: from.iteration + taken,
            theta: field(|variable| variable.theta),
            value: control.value.into(),
            gradient: field(|variable| variable.gradient),
            velocity: field(|variable| variable.velocity),
        };
        Ok(Round { steps: Descended { progress: progress.collect(), stopped }, reached, weight: control.weight.into() })
    }

    /// Each round starts from the host's copy of the state, so that a lost device loses nothing.
    fn send(
        &self,
        commands: &mut Commands<'_>,
        &Descent { coordinates, update, rule }: &Descent<'_>,
        from: &Iterate,
    ) -> Result<()> {
        let plan = Plan {
            learning_rate: update.learning_rate as f32,
            momentum: update.momentum as f32,
            decay: update.decay as f32,
            width: coordinates.width() as u32,
            max_iterations: rule.max_iterations.try_into().unwrap_or(u32::MAX),
            gradient: if rule.gradient > 0.0 { (rule.gradient * rule.gradient_unit) as f32 } else { -1.0 },
            step: rule.step as f32,
            decrease: rule.decrease as f32,
            ceiling: (rule.ceiling as f32).min(f32::MAX),
            noise: Progress::NOISE as f32,
            recorded_entries: self.recorded_entries as u32,
            padding: 0,
        };
        let variable = |at: usize| {
            let (output, j) = (at / coordinates.width(), at % coordinates.width());
            let term = coordinates.l1_terms.get(j).copied().unwrap_or_default();
            Variable {
                theta: from.theta[at] as f32,
                gradient: from.gradient[at] as f32,
                velocity: from.velocity[at] as f32,
                step: 0.0,
                gain: coordinates.scales[j] as f32,
                shift: coordinates.shifts[j] as f32,
                offset: if j + 1 == coordinates.width() { coordinates.offsets[output] as f32 } else { 0.0 },
                penalty: coordinates.penalties[j] as f32,
                above: term.above as f32,
                // Shaders may assume that no number is infinite.
                below: term.below.min(1e30) as f32,
            }
        };
        commands.write(&self.plan, 0, &[plan])?;
        commands.write(&self.variables, 0, &Vec::from_iter((0..from.theta.len()).map(variable)))
    }
}
