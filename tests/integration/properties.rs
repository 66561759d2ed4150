//! Seeded properties of the fit.

use downslope::{Device, Solver, Trainer};
use ndarray::{Array1, Axis, s};
use proptest::prelude::*;

use crate::support::{Problem, gpu, normal, seeded};

/// Small problems and ones that are sampled, in both precisions.
fn problems() -> impl Strategy<Value = (usize, usize, bool)> {
    (prop_oneof![30..200_usize, 30_000..60_000_usize], 1..14_usize, any::<bool>())
}

fn build((rows, columns, single): (usize, usize, bool)) -> Problem {
    if single { Problem::new(rows, columns).single() } else { Problem::new(rows, columns) }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn row_order_does_not_change_the_fit(shape in problems(), seed: u64) {
        let (problem, keys) = (build(shape), normal(seed, shape.0, 1));
        let mut order = Vec::from_iter(0..shape.0);
        order.sort_by(|&a, &b| keys[(a, 0)].total_cmp(&keys[(b, 0)]));
        let shuffled = Problem { x: problem.x.select(Axis(0), &order), y: problem.y.select(Axis(0), &order), ..problem.clone() };
        let distance = problem.solve(0.0, true, 0.0).distance(&shuffled.fit(&Trainer::new().seed(seed), Device::Cpu));
        let promise = if problem.single { 1e-9 } else { 1e-13 };
        prop_assert!(distance < promise);
    }

    #[test]
    fn scaling_and_shifting_columns_does_not_change_the_predictions(shape in problems(), seed: u64) {
        let (problem, draws) = (build((shape.0, shape.1, false)), normal(seed, 2, shape.1));
        let scales: Array1<f64> = draws.row(0).mapv(|draw| 10_f64.powf(3.0 * draw));
        let moved = Problem { x: (&problem.x + &draws.slice(s![1, ..]) * 1e3) * scales, ..problem.clone() };
        let predict = |problem: &Problem| problem.fit(&Trainer::new(), Device::Cpu).model.predict(problem.x.view()).unwrap();
        prop_assert!(predict(&problem).abs_diff_eq(&predict(&moved), 1e-9));
    }

    #[test]
    fn thread_count_changes_no_bit(shape in problems(), threads in 2..7_usize, descends: bool) {
        let (problem, trainer) = (build(shape), Trainer::new().solver(if descends { Solver::Gd } else { Solver::Auto }));
        let fit = |threads| problem.fit(&trainer.clone().threads(threads), Device::Cpu).model;
        prop_assert_eq!(fit(1), fit(threads));
    }
}

#[test]
fn thread_count_changes_no_bit_of_a_wide_factorisation() {
    let mut problem = Problem::new(2500, 800).single();
    for collinear in [false, true] {
        if collinear {
            let first = problem.x.column(0).to_owned();
            problem.x.column_mut(1).assign(&first);
        }
        for device in [Device::Cpu].into_iter().chain(gpu().filter(|_| !collinear)) {
            let fit = |threads| problem.fit(&Trainer::new().threads(threads), device).model;
            assert!(fit(1) == fit(3), "collinear {collinear}, {device:?}");
        }
    }
}
