//! What `downslope bench` prints.

use std::io;

use serde_json::{Value, json};

use super::output::{duration, print, print_json, table};
use crate::diagnostics::{GpuJob, JobResult, ShapeResult, Timing};
use crate::{Adapter, AdapterKind};

const ITERATION_LEGEND: &str = "\
Iteration   One step of gradient descent: the pass over all rows, the update and the stop test
Of limit    The bytes of X a second, as a fraction of the best speed of only reading them
GFLOP/s     The arithmetic of the scores and the gradient, which is the limit with many outputs";
const GPU_ITERATION_LEGEND: &str = "\
Upload      Sending X; Of copy is its speed, as a fraction of that of a copy from pinned memory
Speed-up    The CPU's time over the GPU's
Break-even  The iterations after which the GPU has repaid its start-up, its compiling and the upload";
const JOB_LEGEND: &str = "gram is X'X of so many rows in f32; any other job is a whole fit of that loss.";
const GPU_JOB_LEGEND: &str = "\
From host   On the GPU, with the upload; Resident is the same with X already there
Speed-up    The CPU's time over that to its left
Break-even  The jobs on resident data after which the GPU has repaid its start-up, its compiling and the upload";

pub struct Results {
    cpu: String,
    pub adapter: Option<Adapter>,
    start_up_seconds: f64,
    pub copy_bytes_per_second: Option<f64>,
    /// What was timed on.
    pub data: String,
    /// Iterations of the data's own loss, and iterations with many classes.
    pub shapes: Vec<ShapeResult>,
    pub classes: Vec<ShapeResult>,
    pub jobs: Vec<JobResult>,
}

#[derive(Clone, Copy)]
struct Comparison {
    speed_up: f64,
    break_even: Option<u64>,
}

impl Comparison {
    /// Of something that is repeated, and that first costs the GPU so many seconds of `set_up`.
    fn new(cpu_seconds: f64, gpu_seconds: f64, set_up: f64) -> Self {
        let saved = cpu_seconds - gpu_seconds;
        Self { speed_up: cpu_seconds / gpu_seconds, break_even: (saved > 0.0).then(|| (set_up / saved).ceil() as u64) }
    }

    fn cells(self) -> [String; 2] {
        [ratio(self.speed_up), self.break_even.map_or("never".into(), |count| count.to_string())]
    }

    /// `object`, with the fields of any `comparison`.
    fn added_to(comparison: Option<Self>, mut object: Value, break_even: &str) -> Value {
        object["speed_up"] = json!(comparison.map(|comparison| comparison.speed_up));
        object[break_even] = json!(comparison.and_then(|comparison| comparison.break_even));
        object
    }
}

fn ratio(value: f64) -> String {
    format!("{value:.*}x", if value < 1.0 { 2 } else { 1 })
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

impl Results {
    pub fn new(cpu: String, adapter: Option<Adapter>, start_up_seconds: f64) -> Self {
        let (shapes, classes, jobs) = Default::default();
        Self { cpu, adapter, start_up_seconds, copy_bytes_per_second: None, data: String::new(), shapes, classes, jobs }
    }

    fn of_iteration(&self, shape: &ShapeResult, gpu: &Timing) -> Comparison {
        let set_up = self.start_up_seconds + gpu.compile_seconds + gpu.upload_seconds;
        Comparison::new(shape.cpu.seconds_per_iteration, gpu.seconds_per_iteration, set_up)
    }

    fn of_job(&self, job: &JobResult, gpu: GpuJob) -> Comparison {
        let upload = (gpu.from_host_seconds - gpu.resident_seconds).max(0.0);
        Comparison::new(job.cpu_seconds, gpu.resident_seconds, self.start_up_seconds + gpu.compile_seconds + upload)
    }

    fn is_software(&self) -> bool {
        self.adapter.as_ref().is_some_and(|adapter| adapter.kind == AdapterKind::Software)
    }

    pub fn print(&self, as_json: bool) -> io::Result<()> {
        if as_json {
            return print_json(&self.to_json());
        }
        print(format_args!("CPU   {}", self.cpu))?;
        match self.adapter.as_ref().zip(self.copy_bytes_per_second) {
            Some((adapter, copy)) => print(format_args!(
                "GPU   {}; start-up {}; copies {:.1} GB/s",
                adapter.label(),
                duration(self.start_up_seconds),
                copy / 1e9
            ))?,
            None => {
                print("GPU   none timed, so there is no speed-up or break-even point; `downslope devices` says why")?
            }
        }
        print(format_args!("Data  {}", self.data))?;
        let has_gpu = self.adapter.is_some();
        let shapes =
            Vec::from_iter(self.shapes.iter().chain(&self.classes).flat_map(|shape| self.iteration_rows(shape)));
        let header = [
            "Shape",
            "Engine",
            "Outputs",
            "Iteration",
            "GB/s",
            "Of limit",
            "GFLOP/s",
            "Upload",
            "Of copy",
            "Speed-up",
            "Break-even",
        ];
        section(&header, shapes, [ITERATION_LEGEND, GPU_ITERATION_LEGEND], has_gpu)?;
        let header = ["Shape", "Job", "CPU", "From host", "Speed-up", "Resident", "Speed-up", "Break-even"];
        section(
            &header,
            self.jobs.iter().map(|job| self.job_row(job)).collect(),
            [JOB_LEGEND, GPU_JOB_LEGEND],
            has_gpu,
        )?;
        if self.is_software() {
            print("\nThis adapter is the CPU imitating a GPU. Its times and speed-ups say nothing about a real one.")?;
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        let shape = |shape: &ShapeResult| {
            Comparison::added_to(
                shape.gpu.first().map(|gpu| self.of_iteration(shape, gpu)),
                json!(shape),
                "break_even_iterations",
            )
        };
        let job = |job: &JobResult| {
            Comparison::added_to(job.gpu.map(|gpu| self.of_job(job, gpu)), json!(job), "break_even_jobs")
        };
        json!({
            "cpu": self.cpu,
            "gpu": self.adapter,
            "start_up_seconds": self.start_up_seconds,
            "copy_bytes_per_second": self.copy_bytes_per_second,
            "shapes": Vec::from_iter(self.shapes.iter().map(shape)),
            "classes": Vec::from_iter(self.classes.iter().map(shape)),
            "jobs": Vec::from_iter(self.jobs.iter().map(job)),
        })
    }

    fn iteration_rows(&self, shape: &ShapeResult) -> Vec<Vec<String>> {
        let row = |engine: String, timing: &Timing| {
            vec![
                format!("{} x {}", shape.rows, shape.columns),
                engine,
                shape.outputs.to_string(),
                duration(timing.seconds_per_iteration),
                format!("{:.1}", timing.bytes_per_second / 1e9),
                percent(timing.bytes_per_second / timing.read_bytes_per_second),
                format!("{:.1}", timing.flops_per_second / 1e9),
            ]
        };
        let of_gpu = |gpu: &Timing| {
            let mut cells = row(format!("{} {}", if self.is_software() { "software" } else { "gpu" }, gpu.kernel), gpu);
            let of_copy = self.copy_bytes_per_second.map(|copy| percent(gpu.upload_bytes_per_second / copy));
            cells.extend([duration(gpu.upload_seconds), of_copy.unwrap_or_default()]);
            cells.extend(self.of_iteration(shape, gpu).cells());
            cells
        };
        [row("cpu".into(), &shape.cpu)].into_iter().chain(shape.gpu.iter().map(of_gpu)).collect()
    }

    fn job_row(&self, job: &JobResult) -> Vec<String> {
        let mut cells = vec![format!("{} x {}", job.rows, job.columns), job.job.into(), duration(job.cpu_seconds)];
        if let Some(gpu) = job.gpu {
            cells.extend([
                duration(gpu.from_host_seconds),
                ratio(job.cpu_seconds / gpu.from_host_seconds),
                duration(gpu.resident_seconds),
            ]);
            cells.extend(self.of_job(job, gpu).cells());
        }
        cells
    }
}

/// A table of `rows`, if there are any, and what its columns mean.
fn section(header: &[&str], rows: Vec<Vec<String>>, legends: [&str; 2], has_gpu: bool) -> io::Result<()> {
    let Some(width) = rows.iter().map(Vec::len).max() else { return Ok(()) };
    print(format_args!("\n{}\n\n{}", table(&header[..width], 2, rows), legends[..=usize::from(has_gpu)].join("\n")))
}
