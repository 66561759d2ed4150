//! The minimum of a quadratic with l1 terms, by an active-set method: coordinate descent finds the
//! variables that are not 0, and a direct solve on those finds their values.

use faer::Mat;

use super::Workers;
use super::updated_cholesky::UpdatedCholesky;
use crate::Result;
use crate::data::matrix_of;
use crate::problem::L1Term;
use crate::problem::vector::{add_scaled, dot};

/// Added to the diagonal, relative to it, so that a singular Hessian can be factored.
const SHIFT: f64 = 1e-13;
/// Corrections may lower a variable's curvature to this fraction. Below it their sum would cancel.
const LEAST_CORRECTED: f64 = 1e-6;
/// Any problem may take this many rounds and solves. A larger one may take more, in proportion to its size.
const LEAST_ROUNDS: usize = 200;
/// The rounds, and the sweeps in each, for a diagonal Hessian. Only its corrections couple the variables.
const DIAGONAL_ROUNDS: usize = 4;
/// Each round makes this many sweeps, and one more for each `VARIABLES_PER_SWEEP` active variables,
/// because a solve costs more sweeps the more of them there are.
const LEAST_SWEEPS: usize = 4;
const VARIABLES_PER_SWEEP: usize = 64;
/// A round may always let this many variables enter. Of correlated ones most would only have to leave again.
const LEAST_ENTERING: usize = 16;
/// A round that takes more solves than this let too many variables enter.
const CROWDED_SOLVES: usize = 8;
/// The fractions of a solve's step that are tried with every variable that would cross 0 stopped there.
const PROJECTED_LENGTHS: [f64; 4] = [1.0, 0.5, 0.2, 0.05];
/// Such a step is not tried if stopping those variables alone would cost this many times what it can gain.
const MOST_SHORTFALL: f64 = 20.0;
/// Variables whose crossings of 0 differ by less than this fraction cross together.
const TIE: f64 = 1e-12;

/// A Hessian of equal blocks down the diagonal, or of a diagonal alone, with a penalty.
pub(crate) struct Lasso {
    /// Each block, with zeros on its diagonal, and its factor on the active set.
    blocks: Vec<(Mat<f64>, UpdatedCholesky)>,
    loss_diagonal: Vec<f64>,
    /// The same with the ridge.
    diagonal: Vec<f64>,
    l1_terms: Vec<L1Term>,
}

/// A correction `sign * vector * vector'` to the Hessian.
pub(crate) struct Correction {
    pub sign: f64,
    pub vector: Vec<f64>,
}

pub(crate) struct Solution {
    pub point: Vec<f64>,
    /// How much lower the model is there than at the start.
    pub decrease: f64,
    /// Whether that is its minimum, rather than all that the allowed work could find.
    pub is_exact: bool,
}

/// A point, and the gradient of the model's smooth part there.
struct State<'c> {
    point: Vec<f64>,
    /// Without the corrections, each of which adds its vector times its entry of `weights`.
    gradient: Vec<f64>,
    corrections: &'c [Correction],
    weights: Vec<f64>,
    decrease: f64,
}

impl State<'_> {
    fn slope(&self, j: usize) -> f64 {
        let terms = self.corrections.iter().zip(&self.weights);
        self.gradient[j] + terms.map(|(correction, weight)| weight * correction.vector[j]).sum::<f64>()
    }
}

impl Lasso {
    /// The diagonal must be positive. Without `blocks`, it is all of the Hessian.
    pub fn new(blocks: Vec<Mat<f64>>, loss_diagonal: Vec<f64>) -> Self {
        let with_factor = |mut block: Mat<f64>| {
            block.diagonal_mut().fill(0.0);
            let factor = UpdatedCholesky::new(block.nrows());
            (block, factor)
        };
        let blocks = blocks.into_iter().map(with_factor).collect();
        Self { blocks, loss_diagonal, diagonal: Vec::new(), l1_terms: Vec::new() }
    }

    /// Sets the penalty of each variable, which must be done before anything else.
    pub fn penalise(&mut self, ridges: impl Iterator<Item = f64>, l1_terms: Vec<L1Term>) {
        let diagonal =
            Vec::from_iter(self.loss_diagonal.iter().zip(ridges).map(|(loss, l2)| loss * (1.0 + SHIFT) + l2));
        if diagonal != self.diagonal {
            self.blocks.iter_mut().for_each(|(_, factor)| factor.order.clear());
        }
        self.diagonal = diagonal;
        self.l1_terms = l1_terms;
    }

    /// `out += factor * H[:, j]`
    fn add_column(&self, j: usize, factor: f64, out: &mut [f64]) {
        out[j] += factor * self.diagonal[j];
        if let Some(size) = self.blocks.first().map(|(block, _)| block.nrows()) {
            add_scaled(&mut out[j - j % size..], factor, self.blocks[j / size].0.col_as_slice(j % size));
        }
    }

    /// The product of the Hessian, without corrections, and `vector`.
    pub fn multiply(&self, vector: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; vector.len()];
        (0..vector.len()).filter(|&j| vector[j] != 0.0).for_each(|j| self.add_column(j, vector[j], &mut out));
        out
    }

    /// The minimum of the model whose smooth part has this `gradient` at `from`. A round that adds
    /// no more than the fraction `tolerance` to the decrease is the last.
    pub fn minimise(
        &mut self,
        workers: &Workers,
        from: &[f64],
        gradient: &[f64],
        corrections: &[Correction],
        tolerance: f64,
    ) -> Result<Solution> {
        let weights = vec![0.0; corrections.len()];
        let mut state =
            State { point: from.to_vec(), gradient: gradient.to_vec(), corrections, weights, decrease: 0.0 };
        let mut curvatures = self.diagonal.clone();
        for Correction { sign, vector } in corrections {
            curvatures.iter_mut().zip(vector).for_each(|(curvature, entry)| *curvature += sign * entry * entry);
        }
        let is_diagonal = self.blocks.is_empty();
        let mut is_exact = false;
        let mut is_solved = false;
        let mut last_decrease = 0.0;
        let mut solves_left = LEAST_ROUNDS + 2 * from.len();
        let mut most_entering = usize::MAX;
        for round in 0..if is_diagonal { DIAGONAL_ROUNDS } else { LEAST_ROUNDS + from.len() / 4 } {
            let (variables, is_all) = self.candidates(&state, most_entering);
            let active = self.blocks.first().map_or(0, |(_, factor)| factor.order.len());
            let sweeps = (LEAST_SWEEPS + active / VARIABLES_PER_SWEEP).min(most_entering / CROWDED_SOLVES);
            let changes = (0..sweeps).take_while(|_| self.sweep(&mut state, &variables, &curvatures)).count();
            // Sweeps alone can find nothing in a narrow valley, so a round counts as the last only after a solve.
            let has_settled = round > 0 && state.decrease - last_decrease <= tolerance * state.decrease;
            is_exact = is_all && is_solved && changes == 0 || has_settled;
            if is_exact || solves_left == 0 {
                break;
            }
            last_decrease = state.decrease;
            let mut solves = 0;
            is_solved = loop {
                workers.interruption.check()?;
                solves += 1;
                match self.solve_step(workers, &mut state)? {
                    Some(is_minimum) => break is_minimum,
                    None if is_diagonal || solves == solves_left => break false,
                    None => {}
                }
            };
            solves_left -= solves;
            // Once as many are active as the rows can tell apart, each that enters drives another out.
            most_entering = match solves > CROWDED_SOLVES {
                true => (most_entering.min(variables.len() / CROWDED_SOLVES) / 2).max(LEAST_ENTERING),
                false => most_entering.saturating_mul(2),
            };
        }
        Ok(Solution { point: state.point, decrease: state.decrease, is_exact })
    }

    fn is_free(&self, state: &State<'_>, j: usize) -> bool {
        state.point[j] != 0.0 || self.l1_terms[j].is_smooth()
    }

    /// The active variables and those with the largest KKT violations, and whether no other has a violation.
    fn candidates(&self, state: &State<'_>, most_entering: usize) -> (Vec<usize>, bool) {
        let violation = |j: usize| (j, self.l1_terms[j].slope(0.0, state.slope(j)).powi(2) / self.diagonal[j]);
        let (mut free, held): (Vec<usize>, Vec<usize>) =
            (0..self.diagonal.len()).partition(|&j| self.is_free(state, j));
        let mut violating: Vec<(usize, f64)> = held.into_iter().map(violation).filter(|own| own.1 > 0.0).collect();
        let room = most_entering.min(LEAST_ENTERING + free.len() / 4);
        let is_all = self.blocks.is_empty() || violating.len() <= room;
        if !is_all {
            violating.select_nth_unstable_by(room, |a, b| b.1.total_cmp(&a.1));
            violating.truncate(room);
        }
        free.extend(violating.into_iter().map(|own| own.0));
        (free, is_all)
    }

    /// Minimises over each of `variables` in turn. Returns whether any reached, left or crossed 0.
    fn sweep(&self, state: &mut State<'_>, variables: &[usize], curvatures: &[f64]) -> bool {
        let mut has_changed = false;
        for &j in variables {
            let (term, old, slope) = (self.l1_terms[j], state.point[j], state.slope(j));
            let curvature = curvatures[j].max(LEAST_CORRECTED * self.diagonal[j]);
            let new = term.shrink(old - slope / curvature, curvature.recip());
            if new != old {
                let step = new - old;
                has_changed |= !term.is_smooth() && old * new <= 0.0;
                state.decrease -= step * (slope + curvature * step / 2.0) + term.change(old, new);
                state.point[j] = new;
                self.add_column(j, step, &mut state.gradient);
                for (weight, correction) in state.weights.iter_mut().zip(state.corrections) {
                    *weight += correction.sign * correction.vector[j] * step;
                }
            }
        }
        has_changed
    }

    /// Steps towards the minimum over the active set, with any variable that would cross 0 stopped there.
    /// Returns whether it is at that minimum, unless another step is needed to tell.
    fn solve_step(&mut self, workers: &Workers, state: &mut State<'_>) -> Result<Option<bool>> {
        let free: Vec<usize> = (0..self.diagonal.len()).filter(|&j| self.is_free(state, j)).collect();
        let steepest: Vec<f64> =
            free.iter().map(|&j| -self.l1_terms[j].slope(state.point[j], state.slope(j))).collect();
        let direction = self.solve(workers, &free, &steepest, state.corrections)?;
        let crossing = |(&j, &step): (&usize, &f64)| match !self.l1_terms[j].is_smooth() && state.point[j] * step < 0.0
        {
            true => -state.point[j] / step,
            false => f64::INFINITY,
        };
        let crossings: Vec<f64> = free.iter().zip(&direction).map(crossing).collect();
        let first = crossings.iter().fold(1.0, |first, length| length.min(first));
        let shortfall = |length: f64| -> f64 {
            let stopped = (0..free.len()).filter(|&k| crossings[k] < length);
            stopped.map(|k| ((length - crossings[k]) * direction[k]).powi(2) * self.diagonal[free[k]]).sum()
        };
        let is_promising =
            |&length: &f64| length > first && shortfall(length) < MOST_SHORTFALL * length * dot(&steepest, &direction);

        for length in PROJECTED_LENGTHS.into_iter().filter(is_promising).chain([first]) {
            let mut step = vec![0.0; state.point.len()];
            for (k, &j) in free.iter().enumerate() {
                step[j] = if crossings[k] <= length * (1.0 + TIE) { -state.point[j] } else { length * direction[k] };
            }
            let change = self.multiply(&step);
            let along = Vec::from_iter(state.corrections.iter().map(|own| dot(&own.vector, &step)));
            let corrected: f64 =
                state.corrections.iter().zip(&along).map(|(own, along)| own.sign * along * along).sum();
            // No variable passes 0, so the l1 terms are linear over the step.
            let linear: f64 = free.iter().zip(&steepest).map(|(&j, steepest)| steepest * step[j]).sum();
            let decrease = linear - (dot(&change, &step) + corrected) / 2.0;
            if decrease > 0.0 {
                state.decrease += decrease;
                add_scaled(&mut state.point, 1.0, &step);
                add_scaled(&mut state.gradient, 1.0, &change);
                (0..along.len()).for_each(|i| state.weights[i] += state.corrections[i].sign * along[i]);
                return Ok((first == 1.0).then_some(true));
            }
        }
        Ok(Some(first == 1.0))
    }

    /// Solves with the corrected Hessian of the `free` variables.
    fn solve(
        &mut self,
        workers: &Workers,
        free: &[usize],
        right: &[f64],
        corrections: &[Correction],
    ) -> Result<Vec<f64>> {
        let count = corrections.len();
        let given =
            matrix_of(free.len(), count + 1, |k, i| if i < count { corrections[i].vector[free[k]] } else { right[k] });
        let mut solved = matrix_of(free.len(), count + 1, |k, i| given[(k, i)] / self.diagonal[free[k]]);
        for (index, (block, factor)) in self.blocks.iter_mut().enumerate() {
            let first = index * block.nrows();
            let own = free.partition_point(|&j| j < first)..free.partition_point(|&j| j < first + block.nrows());
            let active: Vec<usize> = free[own.clone()].iter().map(|j| j - first).collect();
            factor.update(workers, &active, |i, j| if i == j { self.diagonal[first + j] } else { block[(i, j)] })?;
            let places: Vec<usize> =
                factor.order.iter().map(|j| own.start + active.partition_point(|other| other < j)).collect();
            let mut part = matrix_of(places.len(), count + 1, |k, i| given[(places[k], i)]);
            factor.solve(part.as_mut());
            places.iter().enumerate().for_each(|(k, &place)| solved.row_mut(place).copy_from(part.row(k)));
        }
        // The Sherman-Morrison formula takes in one correction at a time.
        for (i, correction) in corrections.iter().enumerate() {
            let vector = given.col_as_slice(i);
            let response = solved.col_as_slice(i).to_vec();
            let divisor = correction.sign + dot(vector, &response);
            for later in i + 1..=count {
                let factor = dot(vector, solved.col_as_slice(later)) / divisor;
                add_scaled(solved.col_as_slice_mut(later), -factor, &response);
            }
        }
        Ok(solved.col_as_slice(count).to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::synthetic;

    #[test]
    fn the_solution_meets_the_kkt_conditions_of_a_singular_and_corrected_hessian() {
        let (rows, size) = (12, 40);
        let values = synthetic::uniform(1, rows * size);
        let x = matrix_of(rows, size, |i, j| values[i * size + j] + values[i * size]);
        let hessian = x.transpose() * &x;
        let gradient = Vec::from_iter((0..size).map(|j| dot(x.col_as_slice(j), &synthetic::uniform(2, rows))));
        let mut lasso = Lasso::new(vec![hessian.clone()], (0..size).map(|j| hessian[(j, j)]).collect());
        let term = L1Term { above: 0.05, below: 0.05 };
        lasso.penalise(std::iter::repeat(0.0), vec![term; size]);

        let corrections = [Correction { sign: 1.0, vector: synthetic::uniform(3, size) }];
        let solution = lasso.minimise(&Workers::for_tests(), &vec![0.0; size], &gradient, &corrections, 1e-15).unwrap();
        let (point, vector) = (&solution.point, &corrections[0].vector);
        assert!(solution.is_exact && (2..=rows + 1).contains(&point.iter().filter(|&&entry| entry != 0.0).count()));
        for j in 0..size {
            let slope = gradient[j] + dot(hessian.col_as_slice(j), point) + vector[j] * dot(vector, point);
            assert!(term.slope(point[j], slope).abs() < 1e-10, "variable {j}");
        }
    }

    #[test]
    fn a_valley_too_narrow_for_any_coordinate_step_is_followed() {
        let mut lasso = Lasso::new(vec![matrix_of(2, 2, |_, _| 1.0)], vec![1.0; 2]);
        lasso.penalise(std::iter::repeat(1e-12), vec![L1Term::default(); 2]);
        let solution = lasso.minimise(&Workers::for_tests(), &[1e8, -1e8], &[1e-9, -1e-9], &[], 1e-6).unwrap();
        assert!(solution.point[0] < 1e8 - 500.0 && solution.decrease > 5e-7);
    }
}
