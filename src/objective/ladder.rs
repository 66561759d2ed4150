//! The preconditioners that suit a problem, from the cheapest to the best, with what each costs in passes.

use super::Definition;
use crate::engine::{Costs, Resident};
use crate::problem::Task;

/// The most variables in one factor, which then takes 512 MiB.
pub(super) const LARGEST_FACTOR: usize = 8192;
/// The most variables of all classes together in one factor. It is made many times in a fit, so it is smaller.
const LARGEST_JOINT_FACTOR: usize = 4096;
/// Up to this many variables of all classes, their joint factor costs less than the passes that it saves.
const CHEAP_JOINT_FACTOR: usize = 160;
/// The most classes that each get a factor, and the most entries in all of those.
const MOST_SEPARATE_CLASSES: usize = 64;
const MOST_SEPARATE_ENTRIES: usize = 1 << 24;
/// The most values of a wide matrix that are copied, which then take 1 GiB.
const LARGEST_COPY: usize = 1 << 27;
/// A fit starts from the diagonal if the first factor would cost more passes than this, which the diagonal often beats.
const CHEAP_FACTOR: f64 = 60.0;
/// With more rows to a column than this, a dense fit starts from a factor whatever that costs.
const TALL: usize = 4;
/// The Hessian of a loss that is not quadratic is made about this many times in a fit.
const REBUILDS: f64 = 3.0;
/// Each sample is this many times as large as the one before.
const GROWTH: usize = 4;
/// Drawing fewer rows than this saves less than the drawing costs.
pub(super) const SMALLEST_SAMPLE: usize = 256;
/// The dense rows that a diagonal is taken from. They give each entry to a few per cent.
const DIAGONAL_ROWS: usize = 4096;
/// The most scores of a sample that are kept.
const MOST_SCORES: usize = 1 << 25;
/// The secant pairs that L-BFGS keeps where that costs next to nothing, and the least that it keeps.
pub(super) const DEEPEST_MEMORY: usize = 12;
const SHALLOWEST_MEMORY: usize = 3;

/// How much of the Hessian is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HessianForm {
    /// The diagonal, with a full block for the dense columns of a sparse matrix.
    Diagonal,
    /// One block that all classes share.
    Shared,
    /// A block for each class.
    PerClass,
    /// All of it.
    Complete,
}

/// One rung of the ladder.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rung {
    pub form: HessianForm,
    /// The size of the sample.
    pub rows: usize,
    /// What making it anew costs.
    pub cost: f64,
    /// The passes that a fit is expected to take with it.
    pub passes: f64,
    /// What all of that comes to.
    pub total_cost: f64,
}

/// Whether the rows are so few that their span, which holds the optimum, is a smaller problem than the columns.
pub(super) fn is_wide(task: &Task<'_>, definition: Definition) -> bool {
    let (rows, columns) = (task.counted_rows(), task.data.columns());
    let has_few_rows = if definition.penalty.l2 > 0.0 { 2 * rows < columns } else { rows <= columns };
    let can_copy = rows == task.data.counted_rows() && rows * columns <= LARGEST_COPY && 2 * rows <= LARGEST_FACTOR;
    has_few_rows && can_copy && definition.is_smooth()
}

/// The preconditioners of so many `columns`, for a fit to this `tolerance`. There is at least one.
pub(super) fn ladder(
    task: &Task<'_>,
    costs: Costs,
    definition: Definition,
    columns: usize,
    tolerance: f64,
) -> Vec<Rung> {
    let classes = task.hessian_outputs();
    let is_wide = is_wide(task, definition);
    let is_smooth = definition.is_smooth();
    let size = if is_wide { task.counted_rows() } else { columns + 1 };
    let rebuilds = if task.is_quadratic() { 1.0 } else { REBUILDS };
    let all_rows = costs.available_rows;
    let most_rows = all_rows.min(MOST_SCORES / classes);
    let plan = |form: HessianForm, rows: usize, passes: f64| {
        let rows =
            if 2 * rows > all_rows || is_wide || task.data.x.is_sparse() { most_rows } else { rows.min(most_rows) };
        let (grams, factors, joined) = match form {
            HessianForm::Diagonal => (0, 0, 0),
            HessianForm::Shared => (1, 1, 1),
            HessianForm::PerClass => (classes.div_ceil(4), classes, 1),
            HessianForm::Complete => ((classes * (classes - 1) / 2).max(1), 1, classes),
        };
        // The products of few rows are in `f64`, which takes twice as long. They are made once, and every solve reads the rows.
        let flops = if is_wide { 2.0 } else { 1.0 } * factors as f64 * ((joined * size) as f64).powi(3) / 3.0;
        let (set_up, grams, passes) = match is_wide && form != HessianForm::Diagonal {
            true => (costs.arithmetic(2.0 * (size * size) as f64 * columns as f64), grams - 1, 4.0 * passes),
            false => (0.0, grams, passes),
        };
        let gram = if is_wide { set_up } else { costs.gram(rows, columns) };
        let cost = costs.sampling(rows) + grams as f64 * gram + costs.arithmetic(flops);
        Rung { form, rows, cost, passes, total_cost: set_up + rebuilds * cost + passes }
    };

    let (sampled_rows, passes) = cheapest_sample(&costs, columns, rebuilds, tolerance);
    let is_joint_cheap = classes == 1 || classes * (columns + 1) <= CHEAP_JOINT_FACTOR;
    let can_separate = classes <= MOST_SEPARATE_CLASSES && classes * size * size <= MOST_SEPARATE_ENTRIES;
    let can_join = classes * size <= if classes == 1 { LARGEST_FACTOR } else { LARGEST_JOINT_FACTOR };
    let mut plans = Vec::new();
    // Here the form is what limits the steps, so the passes are those that such fits usually take.
    if !is_joint_cheap && is_smooth && !can_separate && size <= LARGEST_JOINT_FACTOR {
        plans.push(plan(HessianForm::Shared, 16 * columns.max(64), 30.0));
    }
    if !is_joint_cheap && can_separate {
        plans.push(plan(HessianForm::PerClass, 4 * classes * columns.max(64), 15.0));
    }
    if can_join {
        let least_rows = if task.is_quadratic() { 0 } else { 8 * columns };
        plans.push(plan(HessianForm::Complete, (sampled_rows * classes.div_ceil(2)).max(least_rows), passes));
    }
    while let Some(&last) = plans.last().filter(|last| last.rows < most_rows) {
        plans.push(plan(last.form, GROWTH * last.rows, last.passes));
    }

    // The diagonal certifies an optimum only with a ridge, so tall dense data starts from a factor.
    let is_short = all_rows <= TALL * columns && is_smooth && (definition.penalty.l2 > 0.0 || is_wide);
    let suits_diagonal = is_short || task.data.x.is_sparse();
    if plans.first().is_none_or(|first| suits_diagonal && first.total_cost - first.passes > CHEAP_FACTOR) {
        plans.insert(0, plan(HessianForm::Diagonal, DIAGONAL_ROWS, 0.0));
    }
    plans
}

/// The passes that a fit to `tolerance` is likely to take, and the arithmetic of its dense Gram matrices.
pub(crate) fn expected_work(task: &Task<'_>, definition: Definition, tolerance: f64) -> (usize, f64) {
    /// What the diagonal usually takes, and what a changing curvature adds to any form.
    const DIAGONAL_PASSES: usize = 100;
    const NEWTON_PASSES: usize = 5;
    let plan = ladder(task, Costs::of(task), definition, task.data.columns(), tolerance)[0];
    let passes = if plan.form == HessianForm::Diagonal { DIAGONAL_PASSES } else { plan.passes as usize };
    let has_grams = plan.form != HessianForm::Diagonal && !is_wide(task, definition) && !task.data.x.is_sparse();
    let gram = f64::from(has_grams) * plan.rows as f64 * (task.width() as f64).powi(2);
    if task.is_quadratic() { (passes, gram) } else { (passes + NEWTON_PASSES, REBUILDS * gram) }
}

/// The size of the sample that reaches `tolerance` at the least cost, and the passes that it takes.
/// With m of n rows and d columns, each pass leaves about `d/m - d/n` of the distance to the optimum.
pub(super) fn cheapest_sample(costs: &Costs, columns: usize, rebuilds: f64, tolerance: f64) -> (usize, f64) {
    /// The convergence test asks for a distance this many times below the tolerance, on average.
    const OVERSHOOT: f64 = 8.0;
    const MOST_PASSES: i32 = 40;
    let width = columns as f64 + 1.0;
    // In few dimensions the rate is more a matter of luck.
    let effective_width = 1.1 * width + 4.0;
    let sample = |passes: i32| {
        let rate = (tolerance / OVERSHOOT).powf(f64::from(passes).recip());
        let rows =
            (rate / effective_width + (costs.rows as f64).recip()).recip().max(4.0 * width).max(SMALLEST_SAMPLE as f64)
                as usize;
        (if 2 * rows > costs.available_rows { costs.available_rows.max(rows) } else { rows }, f64::from(passes))
    };
    let cost = |&(rows, passes): &(usize, f64)| rebuilds * (costs.sampling(rows) + costs.gram(rows, columns)) + passes;
    (1..=MOST_PASSES).map(sample).min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("the range is not empty")
}

/// The secant pairs that are worth keeping. Each costs four sweeps of the parameters at every step.
pub(super) fn memory_depth(resident: &Resident<'_>) -> usize {
    /// A pair is kept for each time that a pass reads this many values for each parameter of an output.
    const VALUES_PER_PAIR: usize = 16;
    /// Pairs past the shallowest memory may hold this many parameters, which take 64 MiB.
    const MOST_PARAMETERS: usize = 1 << 22;
    let task = &resident.task;
    let is_long = task.data.x.is_sparse() && task.width() > LARGEST_JOINT_FACTOR;
    let values = task.data.x.stored() / task.data.rows() * resident.costs().rows;
    let by_time = if is_long { values / task.width() / VALUES_PER_PAIR } else { DEEPEST_MEMORY };
    by_time.min(MOST_PARAMETERS / (task.width() * task.hessian_outputs())).clamp(SHALLOWEST_MEMORY, DEEPEST_MEMORY)
}
