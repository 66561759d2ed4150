//! Cross-validation gives what fitting each fold by itself would.

use approx::assert_relative_eq;
use downslope::{Dataset, Device, Loss, Path, Penalty, Search, Split, Trainer};
use ndarray::{Axis, aview1};

use crate::losses::{distance, drawn};
use crate::support::{Folder, Problem, devices};

#[test]
fn a_path_on_weighted_rows_matches_fits_to_copies_of_them() {
    let penalties = [(0.05, 0.0), (0.0, 0.1), (1e-3, 1e-3)].map(|(l1, l2)| Penalty { l1, l2 });
    let path = Path { penalties: penalties.into(), against_sum: false };
    let split = |fold: usize| {
        let (test, train) = (0..600).partition(|row| row % 3 == fold);
        Split { train, test }
    };
    let splits = [0, 1, 2].map(split);
    for loss in [Loss::Squared, Loss::Logistic, Loss::Multinomial, Loss::Poisson] {
        let problem = drawn(Problem::new(600, 6), loss, 3, 1.0, 0.0);
        let copy =
            |rows: &[usize]| Dataset::new(problem.x.select(Axis(0), rows), problem.y.select(Axis(0), rows)).unwrap();
        for device in devices() {
            let (trainer, data) = (Trainer::new().loss(loss).device(device), problem.dataset());
            let paths = trainer.fit_paths(&mut trainer.load(&data).unwrap(), &splits, &path).unwrap();
            for (found, penalty) in paths[1].iter().zip(penalties) {
                let model = trainer.clone().penalty(penalty).fit(&copy(&splits[1].train)).unwrap().model;
                let metrics = model.evaluate(&copy(&splits[1].test)).unwrap();
                let expected = metrics
                    .log_loss
                    .or(metrics.deviance.or(metrics.rmse.map(|rmse| rmse * rmse)).map(|twice| twice / 2.0));
                assert_relative_eq!(found.loss, expected.unwrap(), max_relative = 1e-7);
                approx::assert_abs_diff_eq!(
                    aview1(&found.parameters[..6]),
                    aview1(&model.coefficients()[..6]),
                    epsilon = 1e-7
                );
            }
        }
    }
}

#[test]
fn a_search_refits_at_a_best_penalty_inside_its_grid() {
    for (loss, search) in [(Loss::Squared, Search::l1(5)), (Loss::Logistic, Search::l2(4))] {
        let problem = drawn(Problem::new(150, 40), loss, 1, 5.0, 0.0);
        let fit = problem.fit(&Trainer::new().loss(loss).cv(search), Device::Cpu);
        let found = fit.report.cross_validation.as_ref().unwrap();
        assert!((1..found.points.len() - 1).contains(&found.best) && found.not_converged == 0, "{found:?}");
        assert_eq!(fit.report.penalty, found.points[found.best].penalty);
        assert!(distance(&problem, &fit) < 1e-13);
    }
}

#[test]
fn a_search_of_the_squared_loss_reads_the_rows_once() {
    let (problem, trainer) = (Problem::new(50_000, 20), Trainer::new().cv(Search::l1(10)));
    assert!(problem.fit(&trainer, Device::Cpu).report.passes < 12);
}

#[test]
fn the_command_reports_and_plots_the_curve() {
    let folder = Folder::new();
    let fit = folder.json("train penguins.csv --target sex --cv 5 --plot fit.svg");
    assert_eq!(fit["cv"]["points"][fit["cv"]["best"].as_u64().unwrap() as usize]["l2"], fit["l2"]);
    assert!(folder.read("fit.svg").contains("l2"));
    folder.fails("train penguins.csv --target sex --cv 1", 2, &["--cv"]);
}

#[test]
fn one_stray_label_does_not_decide_the_penalty() {
    let mut problem = drawn(Problem::new(400, 3), Loss::Logistic, 1, 2.0, 0.0);
    problem.y[7] = 2.0;
    let report = problem.fit(&Trainer::new().loss(Loss::Multinomial).cv(Search::l2(5)), Device::Cpu).report;
    let found = report.cross_validation.unwrap();
    assert!(report.penalty.l2 < 0.05 && found.points.iter().all(|point| point.loss < 1.0), "{found:?}");
}

/// The path of `penalties` on the first three quarters of the rows of `problem`.
fn one_path(problem: &Problem, trainer: &Trainer, penalties: Vec<Penalty>) -> Vec<downslope::PathFit> {
    let (train, test) = (0..problem.y.len()).partition(|&row| 4 * row < 3 * problem.y.len());
    let data = problem.dataset();
    let path = Path { penalties, against_sum: false };
    trainer.fit_paths(&mut trainer.load(&data).unwrap(), &[Split { train, test }], &path).unwrap().remove(0)
}

#[test]
fn a_ridge_that_follows_an_unpenalised_fit_leaves_its_subspace() {
    for loss in [Loss::Squared, Loss::Logistic, Loss::Poisson] {
        let mut base = Problem::new(400, 2);
        let tenfold = &base.x.column(0) * 10.0;
        base.x.column_mut(1).assign(&tenfold);
        let penalties = [0.0, 0.01].map(|l2| Penalty { l1: 0.0, l2 }).into();
        let fits = one_path(&drawn(base, loss, 1, 1.0, 0.0), &Trainer::new().loss(loss), penalties);
        // Of all equally good slopes, the ridge takes those in proportion to the columns.
        assert_relative_eq!(fits[1].parameters[1], 10.0 * fits[1].parameters[0], max_relative = 1e-8);
        assert_relative_eq!(fits[0].parameters[0], 10.0 * fits[0].parameters[1], max_relative = 1e-8);
    }
}

#[test]
fn the_largest_l1_is_the_least_that_leaves_no_slope_whatever_the_best_intercept() {
    for loss in [Loss::Huber { delta: 0.1 }, Loss::Logistic, Loss::Gamma, Loss::Tweedie { power: 1.5 }] {
        let mut problem = drawn(Problem::new(500, 4), loss, 1, 1.0, 0.0);
        if matches!(loss, Loss::Huber { .. }) {
            problem.y.mapv_inplace(|value| value.abs().powi(2));
        }
        let offsets = 2.0 * &problem.x.column(0) - problem.x.column(1).pow2();
        let data = problem.dataset().with_offsets(offsets).unwrap();
        let trainer = Trainer::new().loss(loss);
        let largest = trainer.largest_l1(&mut trainer.load(&data).unwrap()).unwrap();
        let has_slope = |l1: f64| trainer.clone().l1(l1).fit(&data).unwrap().model.coefficients() != [0.0; 4];
        assert!(has_slope(0.999 * largest) && !has_slope(1.001 * largest), "{loss}");
    }
}

#[test]
fn folds_with_nothing_to_test_are_skipped() {
    let y = ndarray::array![0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    let problem = Problem { y, ..Problem::new(8, 2) };
    let fit = problem.fit(&Trainer::new().loss(Loss::Multinomial).cv(Search::l2(5)), Device::Cpu);
    assert_eq!(fit.report.cross_validation.unwrap().folds, 3);
}
