//! Rows beyond the GPU's memory, beyond the machine's, and on other machines give the fit that one device would.

use std::ops::ControlFlow::Continue;
use std::sync::{Arc, Mutex};

use approx::{assert_abs_diff_eq, assert_relative_eq};
use downslope::{
    Cluster, Dataset, Device, DeviceKind, Error, Fit, Loss, Notice, Part, Schema, Search, Solver, Trainer,
};
use ndarray::{Array1, Axis, s};
use ndarray_npy::write_npy;

use crate::losses::{distance, drawn};
use crate::support::{Folder, Problem, devices, gpu, normal};

const LOSSES: [Loss; 3] = [Loss::Squared, Loss::Logistic, Loss::Multinomial];

#[test]
fn the_cpu_takes_the_rows_that_do_not_fit_on_the_gpu() {
    let Some(_) = gpu() else { return };
    for loss in LOSSES {
        let (problem, trainer) =
            (drawn(Problem::new(30_011, 9).single(), loss, 3, 1.0, 0.0), Trainer::new().loss(loss));
        let fit = problem.fit(&trainer.clone().max_gpu_memory(400_000), Device::AllGpus);
        let [on_gpu, .., on_cpu] = &fit.report.device.split[..] else { panic!("{}", fit.report) };
        assert_eq!((on_gpu.kind, on_cpu.kind), (DeviceKind::Gpu, DeviceKind::Cpu));
        assert!(distance(&problem, &fit) < 1e-9 && fit.report.gpu_passes > 0, "{}", fit.report);

        let nothing_fits = problem.fit(&trainer.clone().max_gpu_memory(1), Device::Gpu);
        assert_eq!(nothing_fits.report.device.kind, DeviceKind::Cpu);
        let searched =
            |trainer: Trainer, device| problem.fit(&trainer.tol_gap(1e-9).cv(Search::l2(2)), device).report.penalty;
        assert_eq!(searched(trainer.clone().max_gpu_memory(400_000), Device::Gpu), searched(trainer, Device::Cpu));
    }
    let printed = files().run("train x.npy --target-file y.npy --device gpu --max-gpu-memory 500K").0;
    assert_eq!(printed.matches("Split    ").count(), 2, "{printed}");
}

/// A table, a LIBSVM file and arrays, each of over a megabyte once it is read.
fn files() -> Folder {
    let (folder, x) = (Folder::new(), normal(1, 40_000, 6));
    let class = |row: usize| (x[(row, 0)] + x[(row, 5)]).clamp(-1.0, 1.0) as i32 + 1;
    let line = |row: usize| {
        let gap = if row.is_multiple_of(9) { "NA".into() } else { x[(row, 1)].to_string() };
        format!(
            "{},{gap},{},g{},h{},{},k{},{}\n",
            x[(row, 0)],
            x[(row, 2)],
            row % 3,
            row % 500,
            row % 4,
            class(row),
            class(row) / 2
        )
    };
    folder.write("t.csv", (0..40_000).map(line).fold("a,b,c,few,many,w,kind,y\n".to_string(), |all, line| all + &line));
    let line =
        |row: usize| format!("{} 1:{} {}:1 {}:{}\n", class(row), x[(row, 0)], 2 + row % 50, 60 + row % 7, x[(row, 1)]);
    folder.write("t.svm", (0..40_000).map(line).collect::<String>());
    write_npy(folder.path("x.npy"), &x.slice(s![.., ..5]).mapv(|value| value as f32)).unwrap();
    write_npy(folder.path("by_columns.npy"), &x.t().as_standard_layout().t()).unwrap();
    write_npy(folder.path("y.npy"), &Array1::from_shape_fn(40_000, class)).unwrap();
    folder.write("x.npy.zst", zstd::encode_all(&std::fs::read(folder.path("x.npy")).unwrap()[..], 1).unwrap());
    folder
}

#[test]
fn streamed_rows_give_the_same_fit_and_leave_no_file() {
    let folder = files();
    std::fs::create_dir(folder.path("spill")).unwrap();
    for arguments in [
        "t.csv --target y --features a,c",
        "t.csv --target y --features a,b,few --missing fill --weights w --loss logistic",
        "t.csv --target kind --features a,b,many --l2 0.01 --holdout 0.1",
        "t.svm --loss multinomial --l2 0.01",
        "x.npy --target-file y.npy --loss multinomial --std-errors",
        "x.npy.zst --target-file y.npy --cv 3",
        "by_columns.npy --target c6",
    ] {
        let (printed, said) = folder.run(&format!("train {arguments} --max-memory 300K --temp-dir spill --json"));
        let (found, expected): (serde_json::Value, _) =
            (serde_json::from_str(&printed).unwrap(), folder.json(&format!("train {arguments}")));
        assert!(said.contains("streaming"), "{arguments}: {said}");
        for field in ["intercept", "coefficients", "metrics", "std_errors", "holdout", "rows"] {
            assert_eq!(found[field], expected[field], "{field} of {arguments}");
        }
    }
    assert_eq!(folder.path("spill").read_dir().unwrap().count(), 0);
    folder.fails("train t.svm --max-memory 300K --temp-dir nowhere", 1, &["nowhere", "--temp-dir"]);
    folder.fails("train t.svm --max-memory 2", 2, &["such as 512M"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_streamed_file_is_never_resident_as_a_whole() {
    let folder = Folder::new();
    let x = ndarray::Array2::from_shape_fn((1_500_000, 40), |(i, j)| ((i * (2 * j + 1)) % (1009 + j)) as f32);
    write_npy(folder.path("x.npy"), &x).unwrap();
    write_npy(folder.path("y.npy"), &Array1::from_shape_fn(1_500_000, |i| f32::from(i % 3 == 0))).unwrap();
    let mut command = folder.command("train x.npy --target-file y.npy --loss logistic --max-memory 64M --threads 2 -q");
    let (mut child, mut peak) = (command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak = kilobytes.unwrap_or(peak);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success() && (30_000..150_000).contains(&peak), "{peak} kB of a file of 240,000");
}

/// Two workers in this process, and a third with no rows.
struct Pair(Mutex<Vec<Part<'static>>>);

impl Cluster for Pair {
    fn ask(&self, request: &[u8]) -> downslope::Result<Vec<Vec<u8>>> {
        let mut parts = self.0.lock().unwrap();
        let (first, second) = parts.split_at_mut(1);
        [first, &mut [], second].into_iter().map(|parts| Part::answer(parts, request)).collect()
    }
}

fn schema(problem: &Problem, loss: Loss) -> Schema {
    let classes = (0..=problem.y.iter().fold(0.0, |most, y| y.max(most)) as usize).map(|class| class.to_string());
    Schema {
        classes: classes.filter(|_| loss.classifies()).collect(),
        ..Schema::numeric("y", (1..=problem.x.ncols()).map(|j| format!("c{j}")))
    }
}

/// The rows of `problem` in very uneven parts.
fn spread(problem: &Problem, loss: Loss, trainer: &Trainer) -> Arc<Pair> {
    let rows = problem.y.len();
    let part = |(index, own): (usize, std::ops::Range<usize>)| {
        let data =
            Dataset::new(problem.x.slice(s![own.clone(), ..]).to_owned(), problem.y.slice(s![own.clone()]).to_owned());
        let weights = problem.weights.iter().map(|weights| weights.slice(s![own.clone()]).to_owned());
        let data = weights.fold(data.unwrap(), |data, weights| data.with_weights(weights).unwrap());
        trainer.part(data.with_schema(schema(problem, loss)).unwrap(), index, index).unwrap()
    };
    Arc::new(Pair(Mutex::new([0..1, 1..rows / 10, rows / 10..rows].into_iter().enumerate().map(part).collect())))
}

fn fit_on_cluster(problem: &Problem, loss: Loss, trainer: &Trainer) -> Fit {
    let mut loaded = trainer.load_cluster(spread(problem, loss, trainer), &schema(problem, loss)).unwrap();
    trainer.fit_loaded(&mut loaded, |_| Continue(())).unwrap()
}

#[test]
fn parts_that_each_see_few_of_the_classes_give_the_whole_fit() {
    for loss in Loss::ALL {
        let problem = drawn(Problem::new(60_000, 5), loss, 3, 1.0, 0.0);
        let mut order = Vec::from_iter(0..60_000);
        order.sort_by(|&a, &b| problem.y[a].total_cmp(&problem.y[b]));
        let weights = Some(Array1::linspace(1e3, 1.0, 60_000));
        let sorted = Problem {
            x: problem.x.select(Axis(0), &order),
            y: problem.y.select(Axis(0), &order),
            weights,
            single: false,
        };
        for (device, l1) in devices().into_iter().zip([0.0, 0.01, 0.0]) {
            let trainer = Trainer::new().loss(loss).l1(l1).device(device);
            let fit = fit_on_cluster(&sorted, loss, &trainer);
            assert!(
                fit.report.converged && distance(&sorted, &fit) < 1e-13 && fit.report.passes < 25,
                "{loss}\n{}",
                fit.report
            );
            assert_eq!((fit.report.rows, fit.report.gpu_passes > 0), (60_000, device == Device::Gpu));
        }
        let descent = Trainer::new().loss(loss).solver(Solver::Gd).max_iter(5).device(Device::Cpu);
        let (found, expected) = (fit_on_cluster(&sorted, loss, &descent), descent.fit(&sorted.dataset()).unwrap());
        assert_relative_eq!(found.report.objective, expected.report.objective, max_relative = 1e-9);
    }
}

#[test]
fn a_cluster_never_infers_rank_from_its_sample() {
    let mut x = normal(1, 400_000, 4);
    let (first, second) = (x.column(0).to_owned(), x.column(1).to_owned());
    x.column_mut(2).assign(&first);
    x.column_mut(3).assign(&(second + 2.0));
    (0..3).for_each(|k| x[(77_777 * (k + 1), 2)] += 0.5);
    let problem = Problem::with_target(x, 0.01);
    let fit = fit_on_cluster(&problem, Loss::Squared, &Trainer::new());
    assert_abs_diff_eq!(
        ndarray::aview1(fit.model.coefficients()),
        problem.solve(0.0, true, 1e-9).slopes,
        epsilon = 1e-5
    );
    assert_eq!(fit.report.notices, [Notice::Collinear(vec!["c2".into(), "c4".into()])]);
}

#[test]
fn a_lost_part_is_an_error_and_never_a_fit_of_the_rest() {
    let (problem, trainer) = (
        drawn(Problem::new(5000, 3), Loss::Logistic, 1, 1.0, 0.0),
        Trainer::new().loss(Loss::Logistic).solver(Solver::Gd),
    );
    let pair = spread(&problem, Loss::Logistic, &trainer);
    let mut loaded = trainer.load_cluster(pair.clone(), &schema(&problem, Loss::Logistic)).unwrap();
    let outcome = trainer.fit_loaded(&mut loaded, |_| {
        pair.0.lock().unwrap().remove(0);
        Continue(())
    });
    assert!(matches!(outcome, Err(Error::Cluster(_))), "{outcome:?}");
}
