//! What an engine's operations cost, in passes. The figures ignore the machine, so that results do not depend on it.

use crate::problem::Task;

/// The arithmetic that a CPU does in `f32` in the time that it reads one byte.
const FLOPS_PER_BYTE: f64 = 6.0;
/// What one entry of a sparse pass costs, in bytes read. Its scattered reads dominate.
const BYTES_PER_ENTRY: f64 = 10.0;
/// What drawing, fetching and scoring a sampled row costs besides its values, in bytes read.
const BYTES_PER_SAMPLED_ROW: f64 = 600.0;
/// Copying a row out, in other units, takes this many times as long as reading it in a pass.
const COPY_FACTOR: f64 = 4.0;
/// No pass costs less than this many bytes, because of the solver's own work at each step.
const LEAST_PASS: f64 = 1e5;
/// No pass over a cluster costs less than this many bytes, because of the round trip.
const LEAST_CLUSTER_PASS: f64 = 1e9;
/// A GPU reads and multiplies about this many times as fast as the CPU beside it, and a round trip to it costs this many bytes.
const GPU_SPEED: f64 = 20.0;
const GPU_ROUND_TRIP: f64 = 1e7;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    /// One pass, in bytes read.
    pass: f64,
    /// How many times as fast as the CPU the engine is that holds the rows.
    speed: f64,
    row_bytes: f64,
    /// The values that a sparse row stores, on average.
    sparse_row: Option<f64>,
    /// Whether a sample of all rows is simply read in order. Otherwise each row must be scored, or named to a GPU.
    reads_all_in_order: bool,
    /// The rows that a sample can be drawn from.
    pub available_rows: usize,
    /// The rows of the whole problem. On a cluster they are more.
    pub rows: usize,
}

impl Costs {
    /// Those of the CPU.
    pub fn of(task: &Task<'_>) -> Self {
        let x = &task.data.x;
        let outputs = task.outputs() as f64;
        let row_values = x.stored() as f64 / x.rows() as f64;
        // Narrow values are widened, which takes about as long as reading half of an `f32`.
        let row_bytes = (x.bytes() as f64 / x.rows() as f64).max(2.0 * row_values);
        let rows = task.global.map_or(x.rows(), |global| global.rows);
        let pass = match x.is_sparse() {
            true => BYTES_PER_ENTRY * (row_values * rows as f64 + 4.0 * task.width() as f64) * outputs.sqrt(),
            // With many outputs, the arithmetic takes longer than the reading.
            false => rows as f64 * row_bytes.max(4.0 * row_values * outputs / FLOPS_PER_BYTE),
        };
        Self {
            pass: pass.max(if task.global.is_some() { LEAST_CLUSTER_PASS } else { LEAST_PASS }),
            speed: 1.0,
            row_bytes,
            sparse_row: x.is_sparse().then_some(row_values),
            reads_all_in_order: task.is_quadratic(),
            available_rows: x.rows(),
            rows,
        }
    }

    /// Those of a GPU that has all operations.
    pub(super) fn on_gpu(self) -> Self {
        Self { pass: self.pass / GPU_SPEED + GPU_ROUND_TRIP, speed: GPU_SPEED, reads_all_in_order: false, ..self }
    }

    /// Dense linear algebra of so many floating-point operations, on the CPU.
    pub fn arithmetic(&self, flops: f64) -> f64 {
        flops / FLOPS_PER_BYTE / self.pass
    }

    /// Drawing so many `rows`, and reading each once.
    pub fn sampling(&self, rows: usize) -> f64 {
        let is_picked = self.sparse_row.is_none() && (rows < self.available_rows || !self.reads_all_in_order);
        let row = COPY_FACTOR * self.row_bytes / self.speed + if is_picked { BYTES_PER_SAMPLED_ROW } else { 0.0 };
        rows as f64 * row / self.pass
    }

    /// The Gram matrix of so many `rows`, once they are read, on so many `columns`.
    pub fn gram(&self, rows: usize, columns: usize) -> f64 {
        match self.sparse_row {
            Some(values) => rows as f64 * values.min(columns as f64).powi(2) / 4.0 * BYTES_PER_ENTRY / self.pass,
            None => self.arithmetic(rows as f64 * (columns as f64).powi(2)) / self.speed,
        }
    }
}
