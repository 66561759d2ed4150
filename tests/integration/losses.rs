//! Every loss and penalty, on every engine, against an exact Newton step taken here.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use downslope::{ClassWeights, Dataset, Device, Fit, Loss, Notice, Penalty, Solver, Stop, Trainer};
use faer::Mat;
use faer::linalg::solvers::Solve;
use ndarray::{Array1, Array2, Axis, aview1, s};

use crate::support::{Folder, Problem, devices, gpu, normal};

/// `base` with targets that follow `loss`, at scores of about `spread` around `level`.
pub fn drawn(base: Problem, loss: Loss, classes: usize, spread: f64, level: f64) -> Problem {
    let (rows, mut scores) = (base.x.nrows(), base.x.dot(&normal(5, base.x.ncols(), classes)));
    scores -= &scores.mean_axis(Axis(0)).unwrap();
    let (scores, noise) = (&scores * (spread / scores.std(0.0)) + level, normal(6, rows, classes));
    let target = |row: usize| {
        let (score, noise_of) = (scores[(row, 0)], |class| scores[(row, class)] + 1.3 * noise[(row, class)]);
        match loss {
            Loss::Multinomial => (0..classes).max_by(|&a, &b| noise_of(a).total_cmp(&noise_of(b))).unwrap() as f64,
            Loss::Logistic => f64::from(noise_of(0) > 0.0),
            Loss::Gamma => (score + 0.5 * noise[(row, 0)]).exp(),
            Loss::Poisson | Loss::Tweedie { .. } => (score + 0.5 * noise[(row, 0)]).exp().floor(),
            _ => score + noise[(row, 0)].powi(3),
        }
    };
    Problem { y: Array1::from_shape_fn(rows, target), ..base }
}

/// The derivative and the second derivative of a loss of one output.
fn slopes(loss: Loss, z: f64, y: f64) -> (f64, f64) {
    let tweedie = |p: f64| {
        let (a, b) = (((2.0 - p) * z).exp(), y * ((1.0 - p) * z).exp());
        (a - b, (2.0 - p) * a - (1.0 - p) * b)
    };
    match loss {
        Loss::Logistic => (1.0 / (1.0 + (-z).exp()) - y, 0.5 / (1.0 + z.cosh())),
        Loss::Poisson => tweedie(1.0),
        Loss::Gamma => tweedie(2.0),
        Loss::Tweedie { power } => tweedie(power),
        Loss::Huber { delta } => ((z - y).clamp(-delta, delta), f64::from((z - y).abs() <= delta)),
        _ => (z - y, 1.0),
    }
}

/// What a Newton step from `fit` would gain, relative to J. With an l1, it moves the coefficients that
/// are not 0 or should not be.
pub fn distance(problem: &Problem, fit: &Fit) -> f64 {
    let (model, Penalty { l1, l2 }, (rows, columns)) = (&fit.model, fit.report.penalty, problem.x.dim());
    let (scores, outputs) = (model.scores(problem.x.view(), None).unwrap(), model.outputs());
    let weights = problem.weights.clone().unwrap_or_else(|| Array1::ones(rows));
    let (shares, mut x) = (&weights / weights.sum(), Array2::ones((rows, columns + 1)));
    x.slice_mut(s![.., ..columns]).assign(&(&problem.x - &shares.dot(&problem.x)));
    let p = model.predict_all(problem.x.view(), None).unwrap();
    let terms = |row: usize, a: usize, b: usize| match model.loss() {
        Loss::Multinomial => {
            (p[(row, a)] - f64::from(problem.y[row] == a as f64), p[(row, a)] * (f64::from(a == b) - p[(row, b)]))
        }
        loss => slopes(loss, scores[(row, 0)], problem.y[row]),
    };
    let by_row = |a, b| Array1::from_shape_fn(rows, |row| terms(row, a, b));
    let block = |at: usize| (&x.t() * &(by_row(at / outputs, at % outputs).mapv(|own| own.1) * &shares)).dot(&x);
    let blocks = Vec::from_iter((0..outputs * outputs).map(block));

    let mut free = Vec::new();
    for k in 0..outputs {
        for (j, slope) in (by_row(k, k).mapv(|own| own.0) * &shares).dot(&x).into_iter().enumerate() {
            let steepest = match (j < columns).then(|| model.coefficients()[k * columns + j]) {
                None => Some(slope),
                Some(0.0) => (slope.abs() > l1).then_some(slope - l1 * slope.signum()),
                Some(value) => Some(slope + l2 * value + l1 * value.signum()),
            };
            free.extend(steepest.map(|steepest| (k, j, steepest)));
        }
    }
    let hessian = Mat::from_fn(free.len(), free.len(), |a, b| {
        let entry = blocks[free[a].0 * outputs + free[b].0][(free[a].1, free[b].1)];
        // A shift of all classes has no curvature.
        if a == b { entry * (1.0 + 1e-10) + l2 * f64::from(free[a].1 < columns) } else { entry }
    });
    let gradient = Mat::from_fn(free.len(), 1, |a, _| free[a].2);
    (gradient.transpose() * hessian.partial_piv_lu().solve(&gradient))[(0, 0)] / 2.0 / fit.report.objective
}

/// Checks the promise of the default solver on every engine, within this many passes.
fn check(problem: &Problem, trainer: &Trainer, passes: usize) -> Vec<Fit> {
    let on = |device| {
        let (fit, promise) = (problem.fit(trainer, device), if problem.single { 1e-9 } else { 1e-13 });
        let distance = distance(problem, &fit);
        assert!(distance <= promise, "{}: {distance:e} from the optimum\n{}", fit.model.loss(), fit.report);
        assert!(fit.report.passes <= passes, "{}\n{}", fit.model.loss(), fit.report);
        fit
    };
    devices().into_iter().map(on).collect()
}

#[test]
fn every_loss_reaches_its_optimum_with_every_penalty() {
    for loss in Loss::ALL {
        for (base, passes) in [(Problem::new(200, 5), 40), (Problem::new(30_000, 9).single(), 25)] {
            let weights = Some(normal(7, base.y.len(), 1).column(0).exp());
            let problem = drawn(Problem { weights, ..base }, loss, 3, 1.0, 0.0);
            for (l1, l2) in [(0.0, 0.0), (0.0, 0.01), (0.02, 0.0), (0.01, 0.01)] {
                check(&problem, &Trainer::new().loss(loss).l1(l1).l2(l2), passes);
            }
        }
    }
}

#[test]
fn gradient_descent_reaches_the_same_fits_and_the_same_zeros() {
    for (loss, l1) in Loss::ALL.into_iter().flat_map(|loss| [(loss, 0.0), (loss, 0.1)]) {
        let (problem, trainer) =
            (drawn(Problem::new(200, 5), loss, 3, 1.0, 0.0), Trainer::new().loss(loss).l1(l1).l2(0.01));
        let expected = aview1(problem.fit(&trainer, Device::Cpu).model.coefficients()).to_owned();
        assert_eq!(expected.iter().any(|&value| value == 0.0), l1 > 0.0, "{loss}");
        for device in devices() {
            let fit = problem.fit(&trainer.clone().solver(Solver::Gd), device);
            assert_abs_diff_eq!(aview1(fit.model.coefficients()), expected, epsilon = 1e-3);
            assert_eq!(
                aview1(fit.model.coefficients()).mapv(|value| value == 0.0),
                expected.mapv(|value| value == 0.0)
            );
        }
    }
}

#[test]
fn weight_zero_deletes_a_row_and_weight_three_copies_it() {
    let copies = Vec::from_iter((0..90).flat_map(|row| std::iter::repeat_n(row, [0, 1, 3][row % 3])));
    for loss in Loss::ALL {
        let mut weighted = drawn(Problem::new(90, 3), loss, 3, 1.0, 0.0);
        let (x, y) = (weighted.x.select(Axis(0), &copies), weighted.y.select(Axis(0), &copies));
        let repeated = Problem { x, y, weights: None, single: false };
        weighted.y.slice_mut(s![..;3]).fill(-1e100);
        weighted.weights = Some(Array1::from_shape_fn(90, |row| [0.0, 1.0, 3.0][row % 3]));
        for device in devices() {
            let [a, b] = [&weighted, &repeated].map(|problem| problem.fit(&Trainer::new().loss(loss).l2(0.01), device));
            assert_abs_diff_eq!(a.model.coefficients(), b.model.coefficients(), epsilon = 1e-9);
        }
    }
}

#[test]
fn rare_positives_and_huge_weights_are_sampled() {
    let rare = drawn(Problem::new(300_000, 8).single(), Loss::Logistic, 1, 1.0, -6.1);
    assert!((15.0..60.0).contains(&rare.y.sum()));
    check(&rare, &Trainer::new().loss(Loss::Logistic), 18);
    let weights = Some(Array1::from_shape_fn(100_000, |row| if row % 10_000 == 7 { 1e8 } else { 1.0 }));
    let heavy = drawn(Problem { weights, ..Problem::new(100_000, 4) }, Loss::Poisson, 1, 0.5, 2.0);
    check(&heavy, &Trainer::new().loss(Loss::Poisson), 18);
}

#[test]
fn levels_that_the_sample_misses_do_not_derail_the_steps() {
    let level = |row: usize| (3000 / (1 + row * 7919 % 3000)).min(40);
    let x = Array2::from_shape_fn((3000, 39), |(row, j)| f64::from(level(row) == j + 2));
    let problem = drawn(Problem::with_target(x, 1.0), Loss::Gamma, 1, 1.0, 9.0);
    check(&problem, &Trainer::new().loss(Loss::Gamma).l2(1e-6), 45);
}

#[test]
fn poisson_takes_an_unscaled_column_and_counts_in_the_millions() {
    let mut base = Problem::new(50_000, 3);
    base.x.column_mut(0).mapv_inplace(|value| (1000.0 * value).abs().min(5000.0));
    for level in [0.0, 14.0] {
        check(&drawn(base.clone().single(), Loss::Poisson, 1, 1.5, level), &Trainer::new().loss(Loss::Poisson), 20);
    }
}

#[test]
fn a_lasso_on_correlated_or_wide_data_is_exact() {
    let correlated = Problem::with_target(normal(1, 50_000, 16) * 0.02 + normal(2, 50_000, 1), 0.5);
    for (problem, l1) in [(correlated, 3e-4), (Problem::new(60, 1000), 0.5)] {
        for fit in check(&problem, &Trainer::new().l1(l1), 20) {
            let used = fit.model.coefficients().iter().filter(|&&value| value != 0.0).count();
            assert!((2..problem.x.ncols().min(60)).contains(&used), "{used}");
        }
    }
}

#[test]
fn classes_with_an_l1_on_nearly_equal_columns_do_not_stop_early() {
    let base = Problem::with_target(normal(1, 4000, 60) * 1e-3 + normal(2, 4000, 1), 0.5).single();
    let (problem, trainer) = (drawn(base, Loss::Multinomial, 5, 1.0, 0.0), Trainer::new().loss(Loss::Multinomial));
    let trainer = trainer.l1(5e-6).l2(5e-6);
    let best = Problem { single: false, ..problem.clone() }.fit(&trainer, Device::Cpu);
    assert!(distance(&problem, &best) <= 1e-13, "{}", best.report);
    for device in devices() {
        assert_relative_eq!(problem.fit(&trainer, device).report.objective, best.report.objective, max_relative = 1e-9);
    }
}

#[test]
fn far_more_columns_than_rows_reach_the_optimum_of_every_loss() {
    for loss in Loss::ALL {
        let weights = Some(Array1::from_shape_fn(40, |row| (row % 4) as f64));
        let problem = drawn(Problem { weights, ..Problem::new(40, 120) }, loss, 3, 1.0, 0.0);
        check(&problem, &Trainer::new().loss(loss).l2(0.05), 60);
    }
}

#[test]
fn few_rows_of_many_columns_reach_the_optimum_with_or_without_a_factor() {
    let weights = Some(Array1::from_shape_fn(300, |row| (row % 4) as f64));
    // The diagonal suffices for the first, and would take thousands of passes on the second.
    let spreads = Array1::geomspace(1.0, 1e-3, 100).unwrap();
    for (x, l2) in [(normal(1, 300, 1200), 1.0), ((normal(1, 300, 100) * spreads).dot(&normal(2, 100, 1200)), 1e-4)] {
        for loss in [Loss::Squared, Loss::Logistic, Loss::Poisson] {
            let base = Problem { weights: weights.clone(), ..Problem::with_target(x.clone(), 1.0) }.single();
            check(&drawn(base, loss, 1, 1.0, 0.0), &Trainer::new().loss(loss).l2(l2), 80);
        }
    }
    let classes = drawn(Problem::with_target(normal(1, 400, 400), 1.0), Loss::Multinomial, 3, 1.0, 0.0);
    check(&classes, &Trainer::new().loss(Loss::Multinomial).l2(0.1), 80);
}

#[test]
fn the_noise_of_a_gpu_on_nearly_equal_columns_does_not_keep_a_fit_going() {
    let base = Problem::with_target(normal(1, 200, 300) * 1e-3 + normal(2, 200, 1), 0.5).single();
    check(&drawn(base, Loss::Logistic, 1, 1.0, 0.0), &Trainer::new().loss(Loss::Logistic).l2(1e-6), 25);
}

#[test]
fn ten_classes_take_few_passes_and_are_centred() {
    let problem = drawn(Problem::new(20_000, 24).single(), Loss::Multinomial, 10, 2.0, 0.0);
    for fit in check(&problem, &Trainer::new().loss(Loss::Multinomial), 30) {
        assert_abs_diff_eq!(fit.model.coefficients().iter().step_by(24).sum::<f64>(), 0.0, epsilon = 1e-9);
    }
}

#[test]
fn a_thousand_classes_agree_on_every_engine() {
    let y = Array1::from_shape_fn(3000, |row| (row % 1000) as f64);
    let x = normal(1, 3000, 4) + normal(2, 1000, 4).select(Axis(0), &Vec::from_iter((0..3000).map(|row| row % 1000)));
    let problem = Problem { x, y, weights: None, single: false }.single();
    let trainer = Trainer::new().loss(Loss::Multinomial).l2(1e-3);
    let expected = problem.fit(&trainer, Device::Reference).report.objective;
    for device in [Device::Cpu].into_iter().chain(gpu()) {
        let model = problem.fit(&trainer, device).model;
        let penalty = 1e-3 * aview1(model.coefficients()).pow2().sum() / 2.0;
        let loss = model.evaluate(&problem.dataset()).unwrap().log_loss.unwrap();
        assert_relative_eq!(loss + penalty, expected, max_relative = 1e-9);
    }
}

#[test]
fn several_targets_share_their_passes() {
    let (x, y) = (Problem::new(40_000, 12).x, normal(9, 40_000, 20) * &Array1::logspace(10.0, -3.0, 3.0, 20));
    for device in devices() {
        let fit =
            Trainer::new().l2(0.1).device(device).fit(&Dataset::with_targets(x.view(), y.view()).unwrap()).unwrap();
        assert!(fit.report.converged && fit.report.passes < 12, "{}", fit.report);
        for (target, found) in y.columns().into_iter().zip(fit.model.coefficients().chunks(12)) {
            let alone =
                Problem { x: x.clone(), y: target.to_owned(), weights: None, single: false }.solve(0.1, true, 0.0);
            assert_abs_diff_eq!(aview1(found), alone.slopes, epsilon = 1e-6 * target.std(0.0));
        }
    }
}

#[test]
fn separable_classes_have_no_optimum_but_finite_numbers() {
    let x = normal(1, 500, 3);
    let data = Dataset::new(x.view(), x.column(0).mapv(|value| f64::from(value > 0.0))).unwrap();
    for device in devices() {
        let Fit { model, report } = Trainer::new().loss(Loss::Logistic).device(device).fit(&data).unwrap();
        assert_eq!((report.stop, report.converged, report.notices), (Stop::NoOptimum, false, vec![Notice::Separable]));
        assert_eq!(model.evaluate(&data).unwrap().accuracy, Some(1.0));
    }
}

#[test]
fn labels_are_sorted_and_classes_can_be_balanced() {
    let (x, y) = (normal(1, 60, 1), Array1::from_shape_fn(60, |row| [10.0, 50.0, 20.0, 50.0][row % 4]));
    let data = Dataset::new(x * 0.0, y).unwrap();
    let trainer = Trainer::new().loss(Loss::Multinomial);
    for (data, shares) in
        [(data.clone(), [0.25, 0.25, 0.5]), (data.with_class_weights(&ClassWeights::Balanced).unwrap(), [1.0 / 3.0; 3])]
    {
        let model = trainer.fit(&data).unwrap().model;
        assert_eq!(model.schema().classes, ["10", "20", "50"]);
        assert_abs_diff_eq!(
            model.predict_all(ndarray::array![[0.0]], None).unwrap().row(0),
            aview1(&shares),
            epsilon = 1e-12
        );
    }
}

/// Counts by area, of which C has none.
fn claims() -> Folder {
    let line =
        |row: usize| format!("{},{},{}\n", ["A", "B", "C"][row % 3], 1 + row % 7, (1 + row % 7) * [1, 3, 0][row % 3]);
    let folder = Folder::new();
    folder.write("claims.csv", (0..63).map(line).fold("area,years,claims\n".to_string(), |all, line| all + &line));
    folder
}

#[test]
fn a_level_with_no_events_is_named_and_the_model_still_saves() {
    let folder = claims();
    for (loss, data) in [("poisson --exposure years", "claims.csv"), ("logistic", "sold.csv")] {
        folder.write("sold.csv", "area,claims\nA,0\nA,1\nB,0\nB,1\nB,1\nC,1\nC,1\n");
        folder.fails(&format!("train {data} --target claims --loss {loss} -o m.json"), 3, &["area=C", "--l2"]);
        assert!(folder.run(&format!("predict m.json {data}")).0.lines().count() > 7);
    }
}

#[test]
fn an_exposure_gives_rates_and_is_not_mistaken_for_an_offset() {
    let (folder, train) = (claims(), "train claims.csv --target claims --loss poisson --l2 1e-9");
    let fit = folder.json(&format!("{train} --exposure years -o m.json"));
    let [a, b] = ["area=A", "area=B"].map(|name| fit["coefficients"][name].as_f64().unwrap());
    assert_relative_eq!((b - a).exp(), 3.0, max_relative = 1e-6);
    folder.write("new.csv", "area\nB\n");
    folder.fails("predict m.json new.csv", 1, &["years"]);
    assert!(folder.run(&format!("{train} --offset years")).1.contains("--exposure"));
}

#[test]
fn targets_that_a_loss_does_not_take_are_named() {
    let folder = Folder::new();
    folder.write("bad.csv", "x,one,count\n1,yes,2\n2,yes,-3\n3,yes,0\n");
    folder.fails("train bad.csv --target one", 1, &["only one class", "yes"]);
    folder.fails("train bad.csv --target count --features x --loss poisson", 1, &["row 2", "-3", "0 or more"]);
    folder.fails("train penguins.csv --target species --loss logistic", 1, &["3 classes", "multinomial"]);
    folder.fails("train penguins.csv --target species --loss gamma", 1, &["species"]);
}

#[test]
fn rare_classes_that_can_be_separated_end_promptly() {
    let mut problem = drawn(
        Problem::with_target(normal(1, 3000, 3) * 0.2 + normal(2, 3000, 1), 1.0),
        Loss::Multinomial,
        20,
        1.0,
        0.0,
    );
    let mut extremes = Vec::from_iter(0..3000);
    extremes.sort_by(|&a, &b| problem.x[(a, 0)].total_cmp(&problem.x[(b, 0)]));
    for (class, row) in [0, 3, 40, 2990, 2999].into_iter().enumerate() {
        problem.y[extremes[row]] = 20.0 + class as f64;
    }
    let report = Trainer::new().loss(Loss::Multinomial).max_iter(1000).fit(&problem.dataset()).unwrap().report;
    assert!(!report.converged && report.iterations <= 150, "{report}");
}

#[test]
fn levels_with_no_events_are_named_among_thousands() {
    let (folder, line) =
        (Folder::new(), |row: usize| format!("z{},{}\n", row % 3001, usize::from(row % 3001 != 77) * (row % 4)));
    folder.write("claims.csv", (0..30_010).map(line).fold("zip,claims\n".to_string(), |all, line| all + &line));
    folder.fails("train claims.csv --target claims --loss poisson", 3, &["zip=z77"]);
}

#[test]
fn labels_match_however_they_are_spelt() {
    let (folder, line) = (Folder::new(), |row: usize| {
        format!("{},{}\n", row % 10, ["False", "True"][usize::from(row % 10 + row % 3 > 5)])
    });
    folder.write("sold.csv", (0..90).map(line).fold("x,sold\n".to_string(), |all, line| all + &line));
    let fit = folder.json("train sold.csv --target sold --loss logistic --class-weights True=1,0.0=1 -o m.json");
    assert_eq!(folder.json("eval m.json sold.csv")["metrics"], fit["metrics"]);
    assert!(folder.run("train sold.csv --target sold").1.contains("--loss logistic"));
    folder.fails("train sold.csv --target sold --std-errors robust", 2, &["--std-errors=robust"]);
}

#[test]
fn huber_gives_no_standard_errors_from_a_handful_of_rows() {
    let (folder, train) = (
        Folder::new(),
        "train penguins.csv --target body_mass_g --features flipper_length_mm --loss huber --std-errors",
    );
    folder.fails(train, 1, &["within delta", "raise delta"]);
    assert!(folder.run(&format!("{train} --delta 400")).0.contains("Std. error"));
}
