//! Solver `auto` keeps its promise, in few passes.

use std::ops::ControlFlow::Continue;

use approx::assert_abs_diff_eq;
use downslope::{Dataset, Device, Init, Notice, Precision, Stop, Trainer};
use ndarray::{Array1, Array2, Axis, aview1, s};

use crate::support::{Problem, devices, gpu, normal, parameters};

#[test]
fn ordinary_data_takes_a_handful_of_passes() {
    for problem in [Problem::new(300_000, 16), Problem::new(100_000, 16).single(), Problem::new(4000, 300).single()] {
        for fit in problem.check_promise() {
            assert!(fit.report.passes <= 20 && fit.report.notices.is_empty(), "{}", fit.report);
        }
    }
}

#[test]
fn penalties_weights_and_no_intercept() {
    for problem in [Problem::new(200, 5), Problem::new(50_000, 8).single()] {
        let weights = Some(Array1::from_shape_fn(problem.y.len(), |i| (i % 5) as f64));
        for (l2, intercept) in [(0.3, true), (0.0, false), (1e4, false)] {
            Problem { weights: weights.clone(), ..problem.clone() }.check_promise_with(l2, intercept);
        }
    }
}

#[test]
fn standardize_penalises_standardised_coefficients() {
    let mut problem = Problem::new(300, 3);
    problem.x *= &aview1(&[1e-4, 1.0, 1e5]);
    let deviations = problem.x.std_axis(Axis(0), 0.0);
    let by_hand = Problem { x: &problem.x / &deviations, ..problem.clone() }.solve(0.5, true, 0.0);
    let fit = problem.fit(&Trainer::new().l2(0.5).standardize(true), Device::Cpu);
    assert_abs_diff_eq!(&aview1(fit.model.coefficients()) * &deviations, by_hand.slopes, epsilon = 1e-12);
}

#[test]
fn on_ordinary_data_the_gpus_passes_alone_come_within_a_millionth() {
    let Some(device) = gpu() else { return };
    let problem = Problem::new(150_000, 40).single();
    let fit = problem.fit(&Trainer::new(), device);
    // The survey is the only pass that the CPU made.
    assert_eq!(fit.report.passes, fit.report.gpu_passes + 1);
    assert!(fit.report.history[0] > fit.report.objective * (1.0 + 1e-5), "the start was as good already");
    assert!(problem.solve(0.0, true, 0.0).distance(&fit) < 1e-6);

    let report = problem.fit(&Trainer::new().precision(Precision::F64), device).report;
    assert!(
        report.passes > report.gpu_passes + 1
            && report.history[report.gpu_passes - 1] < report.objective * (1.0 + 1e-6)
    );
}

#[test]
fn f32_that_cannot_resolve_the_optimum_is_finished_in_f64() {
    let (rows, base) = (60_000, normal(5, 60_000, 6));
    // Correlation 0.999999, with the signal in the difference.
    let mut twins = Problem::with_target(base.clone(), 0.1);
    twins.x.column_mut(1).assign(&(&base.column(0) + &base.column(1) * 1.4e-3));
    let quiet = Problem::with_target(base.clone(), 1e-4);
    let counts = Problem::with_target((base * 1e5 + 5e6).round(), 30.0);
    for problem in [twins, quiet, counts] {
        assert!(
            problem.single().check_promise().iter().all(|fit| fit.report.notices.is_empty() && fit.report.rows == rows)
        );
    }
}

#[test]
fn rank_is_never_inferred_from_the_sample() {
    let mut x = normal(6, 200_000, 4);
    let twin = x.column(0).to_owned();
    x.column_mut(1).assign(&twin);
    let odd_rows = [17, 40_001, 99_999, 150_123, 199_998];
    odd_rows.iter().for_each(|&row| x[(row, 1)] += 0.5);
    let mut problem = Problem::with_target(x, 0.01);
    odd_rows.iter().for_each(|&row| problem.y[row] += 10.0);
    for problem in [problem.clone(), problem.single()] {
        assert!(problem.check_promise().iter().all(|fit| fit.report.notices.is_empty()));
    }
}

#[test]
fn collinear_levels_get_the_least_norm_and_are_named() {
    for rows in [90, 120_000] {
        let mut x = normal(7, rows, 5);
        x.slice_mut(s![.., ..3])
            .assign(&Array2::from_shape_fn((rows, 3), |(i, level)| f64::from([0, 1, 2, 2, 2][i % 5] == level)));
        for problem in [Problem::with_target(x.clone(), 0.5), Problem::with_target(x, 0.5).single()] {
            let least_norm = problem.solve(0.0, true, 1e-9).slopes;
            for fit in problem.check_promise() {
                assert_abs_diff_eq!(aview1(fit.model.coefficients()), least_norm, epsilon = 1e-4);
                assert_eq!(fit.report.notices, [Notice::Collinear(vec!["c1".into(), "c2".into(), "c3".into()])]);
            }
        }
    }
}

#[test]
fn more_columns_than_rows_get_the_least_norm() {
    for (rows, columns) in [(10, 30), (40, 400)] {
        let problem = Problem::new(rows, columns);
        for device in devices() {
            let fit = problem.fit(&Trainer::new().init(Init::Random), device);
            assert_abs_diff_eq!(
                aview1(fit.model.coefficients()),
                problem.solve(0.0, true, 1e-9).slopes,
                epsilon = 1e-9
            );
            assert_eq!(fit.report.notices, [Notice::Underdetermined]);
        }
        problem.check_promise_with(0.01, true);
    }
}

#[test]
fn an_exact_fit_stops_at_the_rounding_floor() {
    let problem = Problem::with_target(normal(8, 300_000, 15), 0.0);
    for device in devices() {
        let fit = problem.fit(&Trainer::new(), device);
        assert!(
            fit.report.stop == Stop::Rounding && fit.report.passes < 20 && fit.report.metrics.rmse.unwrap() < 1e-13,
            "{}",
            fit.report
        );
    }
}

#[test]
fn rare_rows_that_matter_are_sampled() {
    let rows = 300_000;
    let mut heavy = Problem::new(rows, 16).single();
    heavy.weights = Some(Array1::from_shape_fn(rows, |i| if i % 30_000 == 77 { 1e8 } else { 1.0 }));
    let tails = normal(9, rows, 8) / normal(10, rows, 1).abs();
    let mut huge = normal(11, rows, 8);
    (0..4).for_each(|k| huge.row_mut(1234 + 70_001 * k).mapv_inplace(|value| value * 1e4));
    for problem in [heavy, Problem::with_target(tails, 1.0).single(), Problem::with_target(huge, 1.0).single()] {
        for fit in problem.check_promise() {
            assert!(fit.report.passes <= 16, "{}", fit.report);
        }
    }
}

/// Too many columns and rows to factor, of which only a correlated pair and three others vary.
#[test]
fn a_diagonal_does_not_stop_early_on_a_correlated_pair() {
    let mut narrow = Problem::with_target(normal(12, 4200, 5), 0.1);
    let twin = &narrow.x.column(0) + &narrow.x.column(1) * 1e-3;
    narrow.x.column_mut(1).assign(&twin);
    let narrow = narrow.single();
    let mut wide = Array2::<f32>::zeros((4200, 8200));
    wide.slice_mut(s![.., ..5]).assign(&narrow.x.mapv(|value| value as f32));
    for l2 in [0.0, 1e-7] {
        let optimum = narrow.solve(l2, true, 0.0);
        let trainer = Trainer::new().l2(l2).precision(Precision::F64).device(Device::Cpu);
        let report = trainer.fit(&Dataset::new(wide.view(), narrow.y.view()).unwrap()).unwrap().report;
        assert!(report.converged && (report.objective / optimum.objective - 1.0).abs() < 1e-11, "{report}");
        assert_eq!(report.notices.contains(&Notice::AccuracyEstimated), l2 == 0.0);
    }
}

#[test]
fn small_problems_are_right_to_the_last_digit() {
    // A polynomial with coefficients of 1, whose intercept is a millionth of its largest term.
    let x = Array2::from_shape_fn((25, 5), |(i, power)| (i as f64).powi(power as i32 + 1));
    let problem = Problem { y: x.sum_axis(Axis(1)) + 1.0, x, weights: None, single: false };
    for device in devices() {
        assert_abs_diff_eq!(parameters(&problem.fit(&Trainer::new(), device)), Array1::ones(6), epsilon = 1e-14);
    }
}

#[test]
fn a_limit_on_iterations_is_reported() {
    let report = Trainer::new().max_iter(1).fit(&Problem::new(100_000, 16).single().dataset()).unwrap().report;
    assert_eq!((report.converged, report.stop), (false, Stop::IterationLimit { limit: 1 }));
}

#[test]
fn data_loaded_once_serves_many_fits() {
    let problem = Problem::new(500, 4);
    for device in devices() {
        let (data, trainer) = (problem.dataset(), Trainer::new().device(device));
        let mut loaded = trainer.load(&data).unwrap();
        for trainer in [trainer.clone(), trainer.clone().l2(0.1), trainer.intercept(false)] {
            assert_eq!(
                trainer.fit_loaded(&mut loaded, |_| Continue(())).unwrap().model,
                trainer.fit(&data).unwrap().model
            );
        }
    }
}

#[test]
fn positive_fits_meet_the_conditions_of_an_optimum() {
    for problem in [Problem::new(200, 25), Problem::new(15, 40), Problem::new(40_000, 10).single()] {
        let fit = problem.fit(&Trainer::new().positive(true).tol_gap(1e-13), Device::Cpu);
        let residuals = (fit.model.predict(problem.x.view()).unwrap() - &problem.y) / problem.y.len() as f64;
        assert!(residuals.sum().abs() < 1e-6 && fit.model.coefficients().contains(&0.0));
        for (&slope, gradient) in fit.model.coefficients().iter().zip(problem.x.t().dot(&residuals)) {
            assert!(
                slope >= 0.0 && gradient > -1e-6 && (slope == 0.0 || gradient < 1e-6),
                "{slope} with gradient {gradient}"
            );
        }
    }
}

#[test]
fn an_interruption_is_seen_before_the_factor_is_made() {
    let problem = Problem::new(1500, 400);
    let report = Trainer::new().interrupt_when(|| true).fit(&problem.dataset()).unwrap().report;
    assert_eq!((report.stop, report.iterations, report.notices), (Stop::Interrupted, 0, vec![]));
    // With a factor it would have started at the optimum, and not at the mean.
    assert_abs_diff_eq!(report.metrics.r2.unwrap(), 0.0, epsilon = 1e-9);
}
