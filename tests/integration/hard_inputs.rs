//! Arrays that are known to break linear solvers.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use downslope::{Dataset, Device, Notice, Solver, Trainer};
use ndarray::{Array1, Array2, Axis, ShapeBuilder, array, aview1, s};

use crate::support::{Problem, devices, gpu, normal, parameters};

fn solvers_and_devices() -> impl Iterator<Item = (Trainer, Device)> {
    let trainers = [Trainer::new(), Trainer::new().solver(Solver::Gd).tol(1e-12)];
    trainers.into_iter().flat_map(|trainer| devices().into_iter().map(move |device| (trainer.clone(), device)))
}

#[test]
fn timestamps_give_the_exact_line() {
    let x = Array2::from_shape_fn((2000, 1), |(i, _)| 1.7e9 + 60.0 * i as f64);
    let problem = Problem { y: x.column(0).mapv(|time| 0.25 * (time - 1.7e9) + 3.0), x, weights: None, single: false };
    for (trainer, device) in solvers_and_devices() {
        let model = problem.fit(&trainer, device).model;
        assert_relative_eq!(model.coefficients()[0], 0.25, max_relative = 1e-11);
        assert_abs_diff_eq!(model.predict(problem.x.view()).unwrap(), problem.y, epsilon = 1e-6);
    }
}

#[test]
fn an_f32_column_that_hardly_varies_fits_as_if_centred_by_hand() {
    for rows in [500, 100_000] {
        let mut problem = Problem::new(rows, 3);
        problem.x.column_mut(1).mapv_inplace(|value| 50.0 + 3e-4 * value);
        let problem = problem.single();
        let centred = Problem { x: &problem.x - &aview1(&[0.0, 50.0, 0.0]), ..problem.clone() }.solve(0.0, true, 0.0);
        for (trainer, device) in solvers_and_devices() {
            assert_relative_eq!(
                aview1(problem.fit(&trainer, device).model.coefficients()),
                centred.slopes,
                max_relative = 1e-4
            );
        }
    }
}

#[test]
fn more_f32_rows_than_f32_can_count_give_the_true_coefficients() {
    let rows = (1 << 24) + 1001;
    let x = Array2::from_shape_fn((rows, 2), |(i, j)| (3000 + (i * [7, 13][j]) % [1999, 3001][j]) as f32);
    let y = x.dot(&array![2.0, -0.5]) + 7.0;
    for device in [Device::Cpu].into_iter().chain(gpu()) {
        let fit = Trainer::new().device(device).fit(&Dataset::new(x.view(), y.view()).unwrap()).unwrap();
        assert_abs_diff_eq!(parameters(&fit), array![2.0, -0.5, 7.0], epsilon = 1e-8);
    }
}

#[test]
#[ignore = "takes 9 GB of memory"]
fn more_elements_than_two_to_the_31() {
    let (rows, columns) = ((1 << 26) + 3, 32);
    let x = Array2::from_shape_fn((rows, columns), |(i, j)| {
        ((i as u64 + 1)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_left(2 * j as u32)
            .wrapping_mul(0xD134_2543_DE82_EF95)
            >> 56) as f32
    });
    let y = &x.column(31) - &x.column(0);
    let fit = Trainer::new().device(Device::Cpu).fit(&Dataset::new(x.view(), y.view()).unwrap()).unwrap();
    let expected = Array1::from_shape_fn(33, |j| f64::from(j == 31) - f64::from(j == 0));
    assert_abs_diff_eq!(parameters(&fit), expected, epsilon = 1e-9);
}

#[test]
fn extreme_scales_only_rescale_the_fit() {
    for base in [Problem::new(300, 3), Problem::new(80_000, 3).single()] {
        let expected = base.solve(0.0, true, 0.0).slopes;
        for (scales, target) in
            [(array![1e-8, 1.0, 1e8], 1e-12), (array![1e8, 1e-8, 1.0], 1e20), (array![1e-30, 1e30, 1.0], 1.0)]
        {
            let problem = Problem { x: &base.x * &scales, y: &base.y * target, ..base.clone() };
            for (trainer, device) in solvers_and_devices() {
                let slopes = &aview1(problem.fit(&trainer, device).model.coefficients()) * &scales / target;
                assert_abs_diff_eq!(slopes, expected, epsilon = if base.single { 1e-4 } else { 1e-9 });
            }
        }
    }
}

#[test]
fn constants_get_a_coefficient_of_zero() {
    let mut problem = Problem::new(100, 3);
    problem.x.column_mut(1).fill(0.1);
    let flat = Problem { y: Array1::from_elem(100, 0.3), ..problem.clone() };
    let single_row = Problem { x: array![[1.0, 2.0, 3.0]], y: array![0.3], weights: None, single: false };
    for (trainer, device) in solvers_and_devices() {
        let fit = problem.fit(&trainer, device);
        assert_eq!((fit.model.coefficients()[1], fit.report.notices), (0.0, vec![Notice::Constant(vec!["c2".into()])]));
        assert_eq!(parameters(&flat.fit(&trainer, device)), array![0.0, 0.0, 0.0, 0.3]);
        assert_eq!(parameters(&single_row.fit(&trainer, device)), array![0.0, 0.0, 0.0, 0.3]);
    }
}

#[test]
fn a_column_of_ones_serves_as_the_intercept_when_there_is_none() {
    let mut problem = Problem::new(100, 3);
    problem.x.column_mut(0).fill(1.0);
    assert!(problem.check_promise_with(0.0, false).iter().all(|fit| fit.report.notices.is_empty()));
}

#[test]
fn a_column_equal_to_another_plus_two_shares_its_coefficient() {
    for rows in [200, 100_000] {
        let mut problem = Problem::new(rows, 3);
        let shifted = &problem.x.column(0) + 2.0;
        problem.x.column_mut(2).assign(&shifted);
        let least_norm = problem.solve(0.0, true, 1e-9).slopes;
        for problem in [problem.clone(), problem.single()] {
            for device in devices() {
                let fit = problem.fit(&Trainer::new(), device);
                assert_abs_diff_eq!(aview1(fit.model.coefficients()), least_norm, epsilon = 1e-4);
                assert_eq!(fit.report.notices, [Notice::Collinear(vec!["c1".into(), "c3".into()])]);
            }
        }
    }
}

#[test]
fn a_level_on_twenty_of_two_million_rows_is_fitted_in_few_passes() {
    let mut x = normal(13, 2_000_000, 2);
    x.column_mut(1).assign(&Array1::from_shape_fn(2_000_000, |i| f64::from(i % 100_000 == 4321)));
    for fit in Problem::with_target(x, 0.5).single().check_promise() {
        assert!(fit.report.passes <= 10 && fit.report.notices.is_empty(), "{}", fit.report);
    }
}

#[test]
fn rows_sorted_by_target_are_fitted_in_few_passes() {
    let (problem, mut order) = (Problem::new(200_000, 6).single(), Vec::from_iter(0..200_000));
    order.sort_by(|&a, &b| problem.y[a].total_cmp(&problem.y[b]));
    let sorted = Problem { x: problem.x.select(Axis(0), &order), y: problem.y.select(Axis(0), &order), ..problem };
    assert!(sorted.check_promise().iter().all(|fit| fit.report.passes <= 8));
}

#[test]
fn weight_zero_deletes_a_row_and_weight_three_copies_it() {
    let mut weighted = Problem::new(90, 3);
    let copies: Vec<usize> = (0..90).flat_map(|row| std::iter::repeat_n(row, [0, 1, 3][row % 3])).collect();
    let repeated =
        Problem { x: weighted.x.select(Axis(0), &copies), y: weighted.y.select(Axis(0), &copies), ..weighted.clone() };
    weighted.y.slice_mut(s![..;3]).fill(1e100);
    weighted.weights = Some(Array1::from_shape_fn(90, |row| [0.0, 1.0, 3.0][row % 3]));
    for (trainer, device) in solvers_and_devices() {
        let trainer = trainer.l2(0.1).standardize(true);
        assert_abs_diff_eq!(
            parameters(&weighted.fit(&trainer, device)),
            parameters(&repeated.fit(&trainer, device)),
            epsilon = 1e-10
        );
    }
}

#[test]
fn any_view_gives_the_fit_of_a_clean_copy() {
    let big = Problem::new(400, 8);
    let mut column_major = Array2::zeros((400, 8).f());
    column_major.assign(&big.x);
    let views = [
        big.x.slice(s![..;2, ..;3]),
        big.x.slice(s![..200;-1, ..;-1]),
        big.x.slice(s![200.., ..]),
        column_major.slice(s![1..201, ..]),
    ];
    let y = big.y.slice(s![..;-2]);
    for x in views.into_iter().chain([column_major.view()]) {
        let y = if x.nrows() == 400 { big.y.view() } else { y };
        let clean = Problem {
            x: x.as_standard_layout().into_owned(),
            y: y.iter().copied().collect(),
            weights: None,
            single: false,
        };
        for device in devices() {
            let fit = Trainer::new().device(device).fit(&Dataset::new(x, y).unwrap()).unwrap();
            assert_abs_diff_eq!(parameters(&fit), parameters(&clean.fit(&Trainer::new(), device)), epsilon = 1e-14);
            assert_abs_diff_eq!(
                fit.model.predict(x).unwrap(),
                fit.model.predict(x.to_owned()).unwrap(),
                epsilon = 1e-13
            );
        }
    }
}
