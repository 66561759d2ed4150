//! Seeded problems, an independent least-squares solution, and a way to run the command.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use downslope::{Dataset, Device, Fit, Real, Trainer};
use faer::Mat;
use ndarray::{Array1, Array2, Axis, aview1};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The CPU, the reference, and the GPU if there is one.
pub fn devices() -> Vec<Device> {
    [Device::Cpu, Device::Reference].into_iter().chain(gpu()).collect()
}

pub fn gpu() -> Option<Device> {
    crate::adapter::first_or_skip(downslope::adapters()).map(|_| Device::Gpu)
}

/// `DOWNSLOPE_FUZZ=100` runs a hundred times the cases.
pub fn seeded(cases: u32) -> ProptestConfig {
    let cases = cases * std::env::var("DOWNSLOPE_FUZZ").map_or(1, |times| times.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Standard normal numbers.
pub fn normal(seed: u64, rows: usize, columns: usize) -> Array2<f64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut draw =
        || (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * random.random_range(0.0..std::f64::consts::TAU).cos();
    Array2::from_shape_simple_fn((rows, columns), &mut draw)
}

#[derive(Clone)]
pub struct Problem {
    pub x: Array2<f64>,
    pub y: Array1<f64>,
    pub weights: Option<Array1<f64>>,
    /// Whether X is handed over as `f32`.
    pub single: bool,
}

impl Problem {
    /// Correlated columns that are not centred, and a linear target with noise.
    pub fn new(rows: usize, columns: usize) -> Self {
        let x = normal(1, rows, columns) + normal(2, rows, 1) * 0.7 + 0.5;
        Self::with_target(x, 0.5)
    }

    pub fn with_target(x: Array2<f64>, noise: f64) -> Self {
        let y = x.dot(&normal(3, x.ncols(), 1).column(0)) + &normal(4, x.nrows(), 1).column(0) * noise + 2.0;
        Self { x, y, weights: None, single: false }
    }

    pub fn single(self) -> Self {
        Self { x: self.x.mapv(|value| f64::from(value as f32)), single: true, ..self }
    }

    pub fn dataset(&self) -> Dataset<'_> {
        let data = match self.single {
            true => Dataset::new(self.x.mapv(f32::nearest), self.y.view()),
            false => Dataset::new(self.x.view(), self.y.view()),
        };
        self.weights.iter().fold(data.unwrap(), |data, weights| data.with_weights(weights.view()).unwrap())
    }

    pub fn fit(&self, trainer: &Trainer, device: Device) -> Fit {
        let fit = trainer.clone().device(device).fit(&self.dataset()).unwrap();
        assert!(fit.report.converged, "{}", fit.report);
        fit
    }

    /// The optimum by the SVD of the standardised rows, ignoring singular values below `cutoff`.
    pub fn solve(&self, l2: f64, intercept: bool, cutoff: f64) -> Optimum {
        let (rows, columns) = self.x.dim();
        let weights = self.weights.clone().unwrap_or_else(|| Array1::ones(rows));
        let shares = &weights / weights.sum();
        let switch = f64::from(intercept);
        let (means, target_mean) = (shares.dot(&self.x) * switch, shares.dot(&self.y) * switch);
        let roots = shares.mapv(f64::sqrt);
        let x = (&self.x - &means) * roots.view().insert_axis(Axis(1));
        let y = (&self.y - target_mean) * &roots;
        let scales = x.map_axis(Axis(0), |column| column.dot(&column).sqrt().max(1e-300));

        let entry =
            |i: usize, j: usize| if i < rows { x[(i, j)] } else { f64::from(i - rows == j) * l2.sqrt() } / scales[j];
        let svd = Mat::from_fn(rows + columns, columns, entry).thin_svd().unwrap();
        let along = |k: usize| (0..rows).map(|i| svd.U()[(i, k)] * y[i]).sum::<f64>() / svd.S()[k];
        let lengths: Vec<f64> = (0..columns).map(|k| if svd.S()[k] > cutoff { along(k) } else { 0.0 }).collect();
        let slopes = Array1::from_shape_fn(columns, |j| {
            (0..columns).map(|k| svd.V()[(j, k)] * lengths[k]).sum::<f64>() / scales[j]
        });
        let residuals = x.dot(&slopes) - &y;
        let objective = (residuals.dot(&residuals) + l2 * slopes.dot(&slopes)) / 2.0;
        Optimum { intercept: target_mean - means.dot(&slopes), slopes, objective, x, means, l2 }
    }

    /// Checks that default settings keep their promise on every engine, and returns the fits.
    pub fn check_promise(&self) -> Vec<Fit> {
        self.check_promise_with(0.0, true)
    }

    pub fn check_promise_with(&self, l2: f64, intercept: bool) -> Vec<Fit> {
        let (optimum, promise) = (self.solve(l2, intercept, 1e-12), if self.single { 1e-9 } else { 1e-13 });
        let check = |device| {
            let fit = self.fit(&Trainer::new().l2(l2).intercept(intercept), device);
            assert!(optimum.distance(&fit) <= promise, "{:e} from the optimum\n{}", optimum.distance(&fit), fit.report);
            approx::assert_relative_eq!(
                fit.report.objective,
                optimum.objective,
                epsilon = 0.0,
                max_relative = 1e3 * promise
            );
            fit
        };
        devices().into_iter().map(check).collect()
    }
}

pub struct Optimum {
    pub slopes: Array1<f64>,
    pub intercept: f64,
    pub objective: f64,
    x: Array2<f64>,
    means: Array1<f64>,
    l2: f64,
}

impl Optimum {
    /// How far J of `fit` is above the optimum, relative to it, computed without cancellation.
    pub fn distance(&self, fit: &Fit) -> f64 {
        let error = &aview1(fit.model.coefficients()) - &self.slopes;
        let (scores, level) = (self.x.dot(&error), fit.model.intercept() - self.intercept + self.means.dot(&error));
        (scores.dot(&scores) + level * level + self.l2 * error.dot(&error)) / 2.0 / self.objective
    }
}

/// The coefficients, then the intercept.
pub fn parameters(fit: &Fit) -> Array1<f64> {
    fit.model.coefficients().iter().copied().chain([fit.model.intercept()]).collect()
}

pub const PENGUINS: &str = include_str!("../../examples/penguins.csv");

/// A folder to run the command in.
pub struct Folder(tempfile::TempDir);

impl Folder {
    /// It starts with `penguins.csv`.
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("penguins.csv", PENGUINS);
        folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_downslope"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    /// Runs a command that must succeed, and returns its standard output and standard error.
    pub fn run(&self, arguments: &str) -> (String, String) {
        expect(self.command(arguments).output().unwrap(), 0)
    }

    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json")).0).unwrap()
    }

    /// Runs a command that must end with `status`, and say all of `words` on standard error.
    #[track_caller]
    pub fn fails(&self, arguments: &str, status: i32, words: &[&str]) {
        let (_, said) = expect(self.command(arguments).output().unwrap(), status);
        assert!(words.iter().all(|word| said.contains(word)), "{words:?} not in: {said}");
    }
}

#[track_caller]
pub fn expect(output: Output, status: i32) -> (String, String) {
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{printed}{said}");
    assert!(!said.contains("panicked"), "{said}");
    (printed, said)
}
