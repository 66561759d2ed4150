//! The exact minimum of a quadratic with kinks: coordinate sweeps find the variables that are not
//! 0, and a direct solve on those finds their values.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, Par};

use crate::data::{matrix_of, zero_matrix};
use crate::objective::cholesky_factor;
use crate::problem::Kink;
use crate::problem::vector::{add_scaled, dot};
use crate::threads::Threads;

/// A Hessian of equal blocks down the diagonal, or of a diagonal alone, with a penalty.
pub(crate) struct Lasso {
    blocks: Vec<Block>,
    /// The diagonal of the loss, and that with the ridge.
    diagonals: [Vec<f64>; 2],
    kinks: Vec<Kink>,
    threads: Threads,
}

struct Block {
    /// Its diagonal is 0.
    matrix: Mat<f64>,
    /// The Cholesky factor on the variables of `order`. It is kept, because they change little from solve to solve.
    lower: Mat<f64>,
    order: Vec<usize>,
}

/// A correction `sign * vector * vector'` to the Hessian.
pub(crate) type Term = (f64, Vec<f64>);

pub(crate) struct Solution {
    pub point: Vec<f64>,
    /// How much lower the model is there than at the start.
    pub decrease: f64,
    /// Whether that is its minimum, rather than all that the allowed work could find.
    pub is_exact: bool,
}

/// A point, and the slopes of the model's smooth part there.
#[derive(Clone)]
struct State {
    point: Vec<f64>,
    /// Without the corrections, which add `Σ weights[i] * terms[i]`.
    slopes: Vec<f64>,
    weights: Vec<f64>,
    decrease: f64,
}

impl Lasso {
    /// Keeps a singular Hessian solvable, relative to its diagonal.
    const DAMPING: f64 = 1e-13;

    pub fn of_blocks(matrices: Vec<Mat<f64>>, threads: Threads) -> Self {
        let diagonal = matrices.iter().flat_map(|matrix| matrix.diagonal().column_vector().iter().copied()).collect();
        let block = |mut matrix: Mat<f64>| {
            matrix.diagonal_mut().fill(0.0);
            Block { lower: zero_matrix(matrix.nrows(), matrix.nrows()), matrix, order: Vec::new() }
        };
        Self { blocks: matrices.into_iter().map(block).collect(), ..Self::of_diagonal(diagonal, threads) }
    }

    pub fn of_diagonal(diagonal: Vec<f64>, threads: Threads) -> Self {
        Self { blocks: Vec::new(), diagonals: [diagonal, Vec::new()], kinks: Vec::new(), threads }
    }

    /// Sets the penalty of each variable, which must be done before anything else.
    pub fn penalise(&mut self, ridges: impl Iterator<Item = f64>, kinks: Vec<Kink>) {
        let least = 1e-12 * self.diagonals[0].iter().fold(f64::MIN_POSITIVE.sqrt(), |most, entry| entry.max(most));
        let penalised = |(entry, ridge): (&f64, f64)| (entry * (1.0 + Self::DAMPING) + ridge).max(least);
        let diagonal: Vec<f64> = self.diagonals[0].iter().zip(ridges).map(penalised).collect();
        if diagonal != self.diagonals[1] {
            self.blocks.iter_mut().for_each(|block| block.order.clear());
        }
        (self.diagonals[1], self.kinks) = (diagonal, kinks);
    }

    /// `out += factor * H[:, j]`
    fn add_column(&self, j: usize, factor: f64, out: &mut [f64]) {
        out[j] += factor * self.diagonals[1][j];
        if let Some(size) = self.blocks.first().map(|block| block.matrix.nrows()) {
            add_scaled(&mut out[j - j % size..], factor, self.blocks[j / size].matrix.col_as_slice(j % size));
        }
    }

    /// The product of the Hessian, without corrections, and `vector`.
    pub fn multiply(&self, vector: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; vector.len()];
        (0..vector.len()).filter(|&j| vector[j] != 0.0).for_each(|j| self.add_column(j, vector[j], &mut out));
        out
    }

    /// The minimum of the model whose smooth part has this `gradient` at `from`. A round that adds
    /// no more than the share `tolerance` to the decrease is the last.
    pub fn minimise(&mut self, from: &[f64], gradient: &[f64], terms: &[Term], tolerance: f64) -> Solution {
        let mut state =
            State { point: from.to_vec(), slopes: gradient.to_vec(), weights: vec![0.0; terms.len()], decrease: 0.0 };
        let mut curvatures = self.diagonals[1].clone();
        for (sign, vector) in terms {
            curvatures.iter_mut().zip(vector).for_each(|(curvature, entry)| *curvature += sign * entry * entry);
        }
        let (mut is_exact, mut is_solved, mut last_decrease) = (false, false, 0.0);
        let mut solves_left = 200 + 2 * from.len();
        let mut most_new = usize::MAX;
        for _ in 0..if self.blocks.is_empty() { 4 } else { 200 + from.len() / 4 } {
            let (variables, is_all) = self.candidates(&state, terms, most_new);
            // A sweep costs a small share of a solve, and a smaller one the more variables there are.
            let sweeps =
                if self.blocks.is_empty() { 3 } else { (4 + self.blocks[0].order.len() / 64).min(most_new / 8) };
            let changes = (0..sweeps).take_while(|_| self.sweep(&mut state, &variables, &curvatures, terms)).count();
            is_exact =
                is_all && is_solved && changes == 0 || state.decrease - last_decrease <= tolerance * state.decrease;
            if is_exact || solves_left == 0 {
                break;
            }
            last_decrease = state.decrease;
            let solves = if self.blocks.is_empty() { 1 } else { solves_left };
            is_solved = (0..solves)
                .inspect(|_| solves_left -= 1)
                .find_map(|_| self.solve_step(&mut state, terms))
                .unwrap_or(false);
            // Once as many are in use as the rows can tell apart, each that enters drives another out.
            let is_crowded = solves - solves_left.min(solves) > 8;
            most_new =
                if is_crowded { (most_new.min(variables.len() / 8) / 2).max(16) } else { most_new.saturating_mul(2) };
        }
        Solution { point: state.point, decrease: state.decrease, is_exact }
    }

    fn slope(state: &State, terms: &[Term], j: usize) -> f64 {
        state.slopes[j] + terms.iter().zip(&state.weights).map(|(term, weight)| weight * term.1[j]).sum::<f64>()
    }

    /// The variables to sweep, and whether they are all that could gain. Those at 0 are let in a few at a
    /// time: of correlated ones most would only have to leave again, at the cost of a solve each.
    fn candidates(&self, state: &State, terms: &[Term], most_new: usize) -> (Vec<usize>, bool) {
        let pull = |j: usize| self.kinks[j].slope(0.0, Self::slope(state, terms, j)).powi(2) / self.diagonals[1][j];
        let (mut free, held): (Vec<usize>, Vec<usize>) =
            (0..self.kinks.len()).partition(|&j| state.point[j] != 0.0 || self.kinks[j].is_smooth());
        let mut pulled: Vec<(usize, f64)> = held.into_iter().map(|j| (j, pull(j))).filter(|own| own.1 > 0.0).collect();
        let room = most_new.min(16 + free.len() / 4);
        let is_all = self.blocks.is_empty() || pulled.len() <= room;
        if !is_all {
            pulled.select_nth_unstable_by(room, |a, b| b.1.total_cmp(&a.1));
            pulled.truncate(room);
        }
        free.extend(pulled.into_iter().map(|own| own.0));
        (free, is_all)
    }

    /// Minimises over each of `variables` in turn. Returns whether any reached, left or crossed 0.
    fn sweep(&self, state: &mut State, variables: &[usize], curvatures: &[f64], terms: &[Term]) -> bool {
        let mut changed = false;
        for &j in variables {
            let (kink, old, slope) = (self.kinks[j], state.point[j], Self::slope(state, terms, j));
            let curvature = curvatures[j].max(1e-6 * self.diagonals[1][j]);
            let new = kink.shrink(old - slope / curvature, curvature.recip());
            if new != old {
                let step = new - old;
                changed |= !kink.is_smooth() && old * new <= 0.0;
                state.decrease -= step * (slope + curvature * step / 2.0) + kink.change(old, new);
                state.point[j] = new;
                self.add_column(j, step, &mut state.slopes);
                state.weights.iter_mut().zip(terms).for_each(|(weight, term)| *weight += term.0 * term.1[j] * step);
            }
        }
        changed
    }

    /// Steps towards the minimum over the variables that are not held at 0, as far as pays if any that
    /// would cross 0 stop there. Returns whether it is at that minimum, unless another step is needed to tell.
    fn solve_step(&mut self, state: &mut State, terms: &[Term]) -> Option<bool> {
        let free: Vec<usize> =
            (0..self.kinks.len()).filter(|&j| state.point[j] != 0.0 || self.kinks[j].is_smooth()).collect();
        let slopes: Vec<f64> = free.iter().map(|&j| Self::slope(state, terms, j)).collect();
        let steepest: Vec<f64> =
            free.iter().zip(&slopes).map(|(&j, &slope)| -self.kinks[j].slope(state.point[j], slope)).collect();
        let direction = self.solve(&free, &steepest, terms);
        let crossing = |(&j, &step): (&usize, &f64)| match !self.kinks[j].is_smooth() && state.point[j] * step < 0.0 {
            true => -state.point[j] / step,
            false => f64::INFINITY,
        };
        let crossings: Vec<f64> = free.iter().zip(&direction).map(crossing).collect();
        let first = crossings.iter().fold(1.0, |first, length| length.min(first));

        // Along a direction without curvature, the variables that stop at 0 would fall absurdly short.
        let shortfall = |length: f64| -> f64 {
            let stopped = (0..free.len()).filter(|&k| crossings[k] < length);
            stopped.map(|k| ((length - crossings[k]) * direction[k]).powi(2) * self.diagonals[1][free[k]]).sum()
        };
        let may_pay = |&length: &f64| length > first && shortfall(length) < 20.0 * length * dot(&steepest, &direction);

        for length in [1.0, 0.5, 0.2, 0.05].into_iter().filter(may_pay).chain([first]) {
            let mut step = vec![0.0; state.point.len()];
            for (k, &j) in free.iter().enumerate() {
                step[j] = if crossings[k] <= length * (1.0 + 1e-12) { -state.point[j] } else { length * direction[k] };
            }
            let (pushed, along) = (self.multiply(&step), Vec::from_iter(terms.iter().map(|term| dot(&term.1, &step))));
            let curvature =
                dot(&pushed, &step) + terms.iter().zip(&along).map(|(term, along)| term.0 * along * along).sum::<f64>();
            // No variable passes 0, so the kinks add their slopes to the others.
            let decrease =
                free.iter().zip(&steepest).map(|(&j, steepest)| steepest * step[j]).sum::<f64>() - curvature / 2.0;
            if decrease > 0.0 {
                state.decrease += decrease;
                add_scaled(&mut state.point, 1.0, &step);
                add_scaled(&mut state.slopes, 1.0, &pushed);
                (0..terms.len()).for_each(|i| state.weights[i] += terms[i].0 * along[i]);
                return (first == 1.0).then_some(true);
            }
        }
        Some(first == 1.0)
    }

    /// Solves with the corrected Hessian of the `free` variables.
    fn solve(&mut self, free: &[usize], right: &[f64], terms: &[Term]) -> Vec<f64> {
        let count = terms.len();
        let given = matrix_of(free.len(), count + 1, |k, i| if i < count { terms[i].1[free[k]] } else { right[k] });
        let mut solved = matrix_of(free.len(), count + 1, |k, i| given[(k, i)] / self.diagonals[1][free[k]]);
        for (index, block) in self.blocks.iter_mut().enumerate() {
            let first = index * block.matrix.nrows();
            let own = free.partition_point(|&j| j < first)..free.partition_point(|&j| j < first + block.matrix.nrows());
            let variables: Vec<usize> = free[own.clone()].iter().map(|j| j - first).collect();
            block.refactor(&variables, &self.diagonals[1][first..], self.threads);
            let places: Vec<usize> =
                block.order.iter().map(|j| own.start + variables.partition_point(|other| other < j)).collect();
            let mut part = matrix_of(places.len(), count + 1, |k, i| given[(places[k], i)]);
            let lower = block.lower.submatrix(0, 0, places.len(), places.len());
            solve_lower_triangular_in_place(lower, part.as_mut(), Par::Seq);
            solve_upper_triangular_in_place(lower.transpose(), part.as_mut(), Par::Seq);
            places.iter().enumerate().for_each(|(k, &place)| solved.row_mut(place).copy_from(part.row(k)));
        }
        // Sherman and Morrison's formula takes in one correction at a time.
        for (i, (sign, _)) in terms.iter().enumerate() {
            let (vector, own) = (given.col_as_slice(i), solved.col_as_slice(i).to_vec());
            let divisor = sign + dot(vector, &own);
            for later in i + 1..=count {
                let share = dot(vector, solved.col_as_slice(later)) / divisor;
                add_scaled(solved.col_as_slice_mut(later), -share, &own);
            }
        }
        solved.col_as_slice(count).to_vec()
    }
}

impl Block {
    /// Takes the variable at `place` out of the factor: its row goes, and rotations restore the triangle.
    fn remove(&mut self, place: usize) {
        self.order.remove(place);
        let size = self.order.len();
        (0..=size)
            .for_each(|j| self.lower.col_as_slice_mut(j).copy_within(j.max(place + 1)..=size, j.max(place + 1) - 1));
        for j in place..size {
            let (left, right) = self.lower.as_mut().subrows_mut(j, size - j).two_cols_mut(j, j + 1);
            let length = left[0].hypot(right[0]);
            let (cos, sin) = (left[0] / length, right[0] / length);
            faer::zip!(left, right)
                .for_each(|faer::unzip!(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
        }
    }

    /// Makes the factor that of `variables`, which are sorted, keeping as much of it as still holds.
    fn refactor(&mut self, variables: &[usize], diagonal: &[f64], threads: Threads) {
        let gone = Vec::from_iter((0..self.order.len()).filter(|&k| variables.binary_search(&self.order[k]).is_err()));
        if gone.len() <= 1 + self.order.len() / 64 {
            gone.into_iter().rev().for_each(|place| self.remove(place));
        }
        let mut kept = self.order.iter().take_while(|j| variables.binary_search(j).is_ok()).count();
        self.order.retain(|j| variables.binary_search(j).is_ok());
        let mut is_known = vec![false; self.matrix.nrows()];
        self.order.iter().for_each(|&j| is_known[j] = true);
        self.order.extend(variables.iter().filter(|&&j| !is_known[j]));

        let (order, size) = (&self.order, variables.len());
        for damping in [0.0, 1e-11, 1e-8, 1e-5, 1e-2, size as f64] {
            let entry = |i: usize, j: usize| {
                if i == j { diagonal[order[i]] * (1.0 + damping) } else { self.matrix[(order[i], order[j])] }
            };
            let mut border = matrix_of(kept, size - kept, |j, i| entry(j, kept + i));
            solve_lower_triangular_in_place(self.lower.submatrix(0, 0, kept, kept), border.as_mut(), Par::Seq);
            let mut corner = matrix_of(size - kept, size - kept, |i, j| entry(kept + i, kept + j));
            matmul(&mut corner, Accum::Add, border.transpose(), &border, -1.0, Par::Seq);
            if cholesky_factor(threads, corner.as_mut()).is_some() {
                self.lower.submatrix_mut(kept, 0, size - kept, kept).copy_from(border.transpose());
                self.lower.submatrix_mut(kept, kept, size - kept, size - kept).copy_from(corner);
                return;
            }
            kept = 0;
        }
    }
}
