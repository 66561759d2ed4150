//! Solver `gd` follows the textbook on every engine.

use std::ops::ControlFlow::{Break, Continue};

use approx::{assert_abs_diff_eq, assert_relative_eq};
use downslope::{Device, Error, Init, Notice, Solver, Stop, Trainer};
use ndarray::{Array1, Axis, aview1, s};

use crate::support::{Problem, devices, parameters};

/// The gradient of J in the data's own units; the intercept is last.
fn gradient(problem: &Problem, theta: &Array1<f64>, l2: f64) -> Array1<f64> {
    let (rows, d) = problem.x.dim();
    let residuals = (problem.x.dot(&theta.slice(s![..d])) + theta[d] - &problem.y) / rows as f64;
    (problem.x.t().dot(&residuals) + &theta.slice(s![..d]) * l2).into_iter().chain([residuals.sum()]).collect()
}

fn iterates(problem: &Problem, trainer: &Trainer, device: Device) -> Vec<Array1<f64>> {
    let mut seen = Vec::new();
    let fit = trainer.clone().device(device).tol(0.0).fit_observed(&problem.dataset(), |iteration| {
        assert_eq!(iteration.index, seen.len());
        seen.push(aview1(iteration.parameters.unwrap()).to_owned());
        Continue(())
    });
    let fit = fit.unwrap();
    assert_eq!((&parameters(&fit), fit.report.history.len()), (seen.last().unwrap(), seen.len()));
    assert_eq!(fit.report.gpu_passes, if device == Device::Gpu { seen.len() } else { 0 });
    seen
}

fn tolerance(device: Device) -> f64 {
    if device == Device::Gpu { 1e-4 } else { 1e-10 }
}

#[test]
fn iterates_are_those_of_the_formula() {
    let problem = Problem::new(1500, 5);
    for (momentum, decay, l2) in [(0.0, 0.0, 0.0), (0.0, 0.0, 0.3), (0.8, 0.0, 0.0), (0.0, 0.1, 0.0), (0.5, 0.05, 0.1)]
    {
        let trainer = Trainer::new().learning_rate(0.05).momentum(momentum).decay(decay).l2(l2).max_iter(40);
        for device in devices() {
            let (mut theta, mut velocity) = (Array1::zeros(6), Array1::<f64>::zeros(6));
            let seen = iterates(&problem, &trainer, device);
            assert_eq!(seen.len(), 41);
            for (k, seen) in seen.iter().enumerate() {
                assert_abs_diff_eq!(seen, &theta, epsilon = tolerance(device));
                let slope = gradient(&problem, &theta, l2);
                velocity = momentum * velocity + &slope;
                theta = theta - 0.05 / (1.0 + decay * k as f64) * (slope + momentum * &velocity);
            }
        }
    }
}

#[test]
fn updates_are_simultaneous_and_not_one_after_another() {
    let problem = Problem::new(500, 4);
    let simultaneous = -0.2 * gradient(&problem, &Array1::zeros(5), 0.0);
    let mut in_turn = Array1::zeros(5);
    for j in 0..5 {
        in_turn[j] -= 0.2 * gradient(&problem, &in_turn, 0.0)[j];
    }
    assert!((&in_turn - &simultaneous).abs().sum() > 0.1, "this problem cannot tell the two apart");
    for device in devices() {
        let first = &iterates(&problem, &Trainer::new().learning_rate(0.2).max_iter(1), device)[1];
        assert_abs_diff_eq!(first, &simultaneous, epsilon = tolerance(device));
    }
}

#[test]
fn wide_rows_follow_the_formula_too() {
    let problem = Problem::new(60, 3000);
    let theta = (0..10).fold(Array1::zeros(3001), |theta, _| &theta - 2e-4 * gradient(&problem, &theta, 0.0));
    for device in devices() {
        let fit =
            Trainer::new().learning_rate(2e-4).max_iter(10).tol(0.0).device(device).fit(&problem.dataset()).unwrap();
        assert_abs_diff_eq!(parameters(&fit), theta, epsilon = 1e-2 * tolerance(device));
    }
}

#[test]
fn standardize_descends_as_if_the_columns_had_been_standardised() {
    let mut problem = Problem::new(400, 3);
    problem.x = problem.x * aview1(&[1e-3, 1.0, 1e4]) + 7.0;
    let deviations = problem.x.std_axis(Axis(0), 0.0);
    let by_hand = Problem { x: (&problem.x - problem.x.mean_axis(Axis(0)).unwrap()) / &deviations, ..problem.clone() };
    let theta = (0..15).fold(Array1::zeros(4), |theta, _| &theta - 0.1 * gradient(&by_hand, &theta, 0.2));
    for device in devices() {
        let trainer = Trainer::new().learning_rate(0.1).l2(0.2).standardize(true).max_iter(15);
        let last = iterates(&problem, &trainer, device).pop().unwrap();
        assert_abs_diff_eq!(&last.slice(s![..3]) * &deviations, theta.slice(s![..3]), epsilon = tolerance(device));
    }
}

#[test]
fn each_rule_stops_every_engine_at_the_first_iteration_that_meets_it() {
    let (problem, base) = (Problem::new(1000, 4), Trainer::new().learning_rate(0.1).tol(0.0));
    let path: Vec<_> =
        std::iter::successors(Some(Array1::zeros(5)), |theta| Some(theta - 0.1 * gradient(&problem, theta, 0.0)))
            .take(600)
            .collect();
    let norm = |vector: &Array1<f64>| vector.dot(vector).sqrt();
    let slope = |k: usize| norm(&gradient(&problem, &path[k], 0.0));
    let value = |k: usize| (problem.x.dot(&path[k].slice(s![..4])) + path[k][4] - &problem.y).pow2().sum();
    let first = |holds: &dyn Fn(usize) -> bool| (1..600).find(|&k| holds(k)).unwrap();
    let rules = [
        (base.clone().tol(1e-3), "gradient", first(&|k| slope(k) <= 1e-3 * slope(0))),
        (base.clone().tol_step(1e-4), "step", first(&|k| norm(&(&path[k] - &path[k - 1])) <= 1e-4 * norm(&path[k]))),
        // This decrease is below the rounding of J in f32.
        (base.clone().tol_loss(1e-8), "loss", first(&|k| value(k - 1) - value(k) <= 1e-8 * value(k - 1))),
        (base.clone().max_iter(77), "max_iter", 77),
    ];
    for (trainer, name, iterations) in rules {
        for device in devices() {
            let fit = trainer.clone().device(device).fit(&problem.dataset()).unwrap();
            assert_eq!((fit.report.stop.name(), fit.report.iterations), (name, iterations), "{device:?}");
            assert_eq!(fit.report.converged, name != "max_iter");
            assert_abs_diff_eq!(parameters(&fit), path[iterations], epsilon = tolerance(device));
        }
    }
}

#[test]
fn its_own_step_reaches_the_optimum_in_any_units() {
    let mut problem = Problem::new(600, 4);
    problem.x = (problem.x + 1000.0) * aview1(&[1e-8, 1.0, 1e8, 3.0]);
    for (scale, l2, intercept) in [(1e-12, 0.0, true), (1e20, 0.0, true), (1.0, 0.5, true)] {
        let problem = Problem { y: &problem.y * scale, ..problem.clone() };
        for device in devices() {
            let fit = problem.fit(&Trainer::new().solver(Solver::Gd).l2(l2).intercept(intercept), device);
            assert!(problem.solve(l2, intercept, 0.0).distance(&fit) < 1e-8, "{}", fit.report);
            assert!(fit.report.history.is_sorted_by(|a, b| *b <= a * (1.0 + 1e-6)));
        }
    }
}

#[test]
fn weights_and_no_intercept_apply() {
    let problem = Problem { weights: Some(Array1::from_shape_fn(500, |i| (i % 4) as f64)), ..Problem::new(500, 3) };
    for device in devices() {
        let fit = problem.fit(&Trainer::new().solver(Solver::Gd).intercept(false), device);
        assert!(fit.model.intercept() == 0.0 && problem.solve(0.0, false, 0.0).distance(&fit) < 1e-9);
    }
}

#[test]
fn a_tolerance_beyond_f32_is_finished_in_f64() {
    let problem = Problem::new(500, 3).single();
    for device in devices() {
        let fit = problem.fit(&Trainer::new().solver(Solver::Gd).tol(1e-12), device);
        assert!(problem.solve(0.0, true, 0.0).distance(&fit) < 1e-18);
    }
}

#[test]
fn a_step_too_small_to_change_theta_is_not_convergence() {
    let (problem, trainer) = (Problem::new(100, 2), Trainer::new().learning_rate(1e-25).init(Init::Random));
    for device in devices() {
        let report = trainer.clone().device(device).fit(&problem.dataset()).unwrap().report;
        assert!(matches!(report.stop, Stop::Stalled { .. }) && !report.converged, "{report}");
    }
}

#[test]
fn three_ways_to_start() {
    let (problem, trainer) = (Problem::new(300, 3), Trainer::new().learning_rate(0.1));
    for device in devices() {
        let start = |init, seed| {
            parameters(
                &trainer.clone().init(init).seed(seed).max_iter(0).device(device).fit(&problem.dataset()).unwrap(),
            )
        };
        assert_eq!(start(Init::Zeros, 0), Array1::<f64>::zeros(4));
        assert_eq!(start(Init::Random, 1), start(Init::Random, 1));
        assert_ne!(start(Init::Random, 1), start(Init::Random, 2));
        assert!(start(Init::Random, 1).iter().all(|entry| (1e-9..0.1).contains(&entry.abs())));

        let run = |trainer: Trainer, steps| trainer.max_iter(steps).device(device).fit(&problem.dataset()).unwrap();
        let resumed = run(trainer.clone().init(Init::Model(run(trainer.clone(), 10).model)), 10);
        assert_abs_diff_eq!(parameters(&resumed), parameters(&run(trainer.clone(), 20)), epsilon = tolerance(device));
    }
}

#[test]
fn divergence_is_an_error_whose_advice_works() {
    let problem = Problem::new(300, 3);
    for trainer in [
        Trainer::new().learning_rate(1.0),
        Trainer::new().learning_rate(1e200),
        Trainer::new().learning_rate(0.7).max_iter(4),
    ] {
        for device in devices() {
            let outcome = trainer.clone().device(device).fit(&problem.dataset());
            let Err(Error::Diverged { iteration, safe_rate, .. }) = outcome else { panic!("{outcome:?}") };
            assert!((1..20).contains(&iteration));
            problem.fit(&Trainer::new().learning_rate(safe_rate), device);
        }
    }
}

#[test]
fn of_several_rates_the_best_is_kept() {
    let problem = Problem::new(300, 3);
    let report =
        Trainer::new().learning_rates([0.001, 5.0, 0.1, 0.01]).max_iter(30).fit(&problem.dataset()).unwrap().report;
    assert_eq!((report.learning_rate, report.notices), (Some(0.1), vec![Notice::Diverged(5.0)]));
}

#[test]
fn momentum_saves_iterations() {
    let problem = Problem::new(500, 30);
    let iterations = |trainer| problem.fit(&trainer, Device::Cpu).report.iterations;
    assert!(2 * iterations(Trainer::new().momentum(0.7)) < iterations(Trainer::new().solver(Solver::Gd)));
}

#[test]
fn an_observer_can_stop_the_fit() {
    let problem = Problem::new(300, 30);
    for device in devices() {
        let observer =
            |iteration: &downslope::Iteration<'_>| if iteration.index == 3 { Break(()) } else { Continue(()) };
        let report =
            Trainer::new().solver(Solver::Gd).device(device).fit_observed(&problem.dataset(), observer).unwrap().report;
        assert_eq!((report.stop, report.converged), (Stop::Interrupted, false));
        assert!(report.iterations == 3 || device == Device::Gpu);
        assert_relative_eq!(report.objective, report.history[report.iterations]);
    }
}

#[test]
fn mini_batches_work_on_rows_sorted_by_target() {
    let mut problem = Problem::new(2000, 4);
    let mut order: Vec<usize> = (0..2000).collect();
    order.sort_by(|&a, &b| problem.y[a].total_cmp(&problem.y[b]));
    (problem.x, problem.y) = (problem.x.select(Axis(0), &order), problem.y.select(Axis(0), &order));
    let optimum = problem.solve(0.0, true, 0.0);
    for rows in [1, 32, 1999, 5000] {
        assert!(optimum.distance(&problem.fit(&Trainer::new().batch_size(rows), Device::Auto)) < 1e-8);
    }
    let fit = |seed| {
        Trainer::new()
            .batch_size(16)
            .learning_rate(0.02)
            .decay(1.0)
            .max_iter(20)
            .seed(seed)
            .fit(&problem.dataset())
            .unwrap()
    };
    assert!(optimum.distance(&fit(1)) < 1e-3);
    assert_eq!(fit(1).model, fit(1).model);
    assert_ne!(fit(1).model, fit(2).model);
}

#[test]
fn one_batch_of_all_rows_is_batch_descent() {
    let (problem, trainer) =
        (Problem::new(200, 3), Trainer::new().learning_rate(0.1).momentum(0.5).l2(0.1).max_iter(10));
    let last = |trainer| iterates(&problem, &trainer, Device::Cpu).pop().unwrap();
    assert_abs_diff_eq!(last(trainer.clone().batch_size(200)), last(trainer), epsilon = 1e-12);
}
