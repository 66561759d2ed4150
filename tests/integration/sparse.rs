//! Sparse rows give what the same numbers give in a dense matrix.

use std::ops::ControlFlow;

use approx::{assert_abs_diff_eq, assert_relative_eq};
use downslope::diagnostics::verify;
use downslope::{
    Dataset, Device, Error, Init, Iteration, Loss, Matrix, Model, Notice, Path, Penalty, Search, Solver, Split,
    StdErrors, Trainer,
};
use ndarray::{Array1, Array2, aview1};
use proptest::prelude::*;
use sprs::CsMat;

use crate::losses::drawn;
use crate::support::{Folder, Problem, devices, gpu, normal, seeded};

fn thinned(seed: u64, rows: usize, columns: usize, threshold: f64) -> Array2<f64> {
    normal(seed, rows, columns).mapv(|value| if value > threshold { value } else { 0.0 })
}

fn dataset<'a>(x: &'a CsMat<f64>, problem: &'a Problem) -> Dataset<'a> {
    let data = Dataset::new(Matrix::try_from(x.view()).unwrap(), problem.y.view()).unwrap();
    problem.weights.iter().fold(data, |data, weights| data.with_weights(weights.view()).unwrap())
}

fn check_equal(problem: &Problem, trainer: &Trainer, devices: Vec<Device>, epsilon: f64) {
    let (x, dense) = (CsMat::csr_from_dense(problem.x.view(), 0.0), problem.fit(trainer, Device::Cpu));
    for device in devices {
        let fit = trainer.clone().device(device).fit(&dataset(&x, problem)).unwrap();
        assert!(fit.report.converged, "{}", fit.report);
        assert_abs_diff_eq!(fit.model.coefficients(), dense.model.coefficients(), epsilon = epsilon);
        assert_abs_diff_eq!(
            fit.model.scores(Matrix::try_from(x.view()).unwrap(), None).unwrap(),
            dense.model.scores(problem.x.view(), None).unwrap(),
            epsilon = 10.0 * epsilon
        );
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn sparse_equals_dense(
        (seed, rows, columns) in (0..1000_u64, 40..300_usize, 1..40_usize),
        (loss, l1) in (prop::sample::select(&Loss::ALL[..]), prop::sample::select(&[0.0, 0.01][..])),
        (weighted, intercept, standardize) in any::<(bool, bool, bool)>(),
    ) {
        let weights = weighted.then(|| Array1::from_shape_fn(rows, |row| (row % 4) as f64));
        let problem = drawn(Problem { weights, ..Problem::with_target(thinned(seed, rows, columns, 1.0), 1.0) }, loss, 3, 1.0, 0.0);
        let trainer = Trainer::new().loss(loss).l1(l1).l2(0.01).intercept(intercept).standardize(standardize);
        check_equal(&problem, &trainer, vec![Device::Cpu, Device::Reference], 1e-8);
    }
}

#[test]
fn every_solver_takes_sparse_rows_on_every_engine() {
    for loss in Loss::ALL {
        let weights = Some(Array1::from_shape_fn(400, |row| (row % 4) as f64));
        let problem =
            drawn(Problem { weights, ..Problem::with_target(thinned(1, 400, 9, 0.8), 1.0) }, loss, 3, 1.0, 0.0);
        let trainer = Trainer::new().loss(loss).l2(0.01);
        check_equal(&problem, &trainer, devices(), 1e-8);
        check_equal(&problem, &trainer.clone().solver(Solver::Gd).l1(0.01), devices(), 1e-3);
        check_equal(&problem, &trainer.batch_size(50), vec![Device::Cpu], 1e-8);
    }
}

#[test]
fn any_number_of_classes_fits_as_on_dense_rows() {
    // 31 takes a run of each length that the sparse kernels have, and 35 the longest twice.
    for classes in [31, 35] {
        let y = Array1::from_shape_fn(400, |row| (row % classes) as f64);
        let problem = Problem { y, ..Problem::with_target(thinned(8, 400, 9, 0.8), 1.0) };
        // Under this ridge, the default accuracy of J settles the coefficients only to 1e-5.
        let trainer = Trainer::new().loss(Loss::Multinomial).l2(0.01).tol_gap(1e-15);
        check_equal(&problem, &trainer, vec![Device::Cpu], 1e-6);
    }
}

#[test]
fn a_timestamp_beside_sparse_columns_keeps_its_accuracy() {
    for rows in [500, 40_000] {
        let mut x = thinned(2, rows, 20, 1.5);
        x.column_mut(3).assign(&Array1::from_shape_fn(rows, |row| (row % 97) as f64 / 32.0));
        let mut problem = Problem::with_target(x, 0.1);
        let expected = problem.solve(0.0, true, 0.0).slopes;
        problem.x.column_mut(3).mapv_inplace(|value| value + 1.7e9);
        let x = CsMat::csr_from_dense(problem.x.view(), 0.0);
        for device in devices() {
            let fit = Trainer::new().device(device).fit(&dataset(&x, &problem)).unwrap();
            assert_abs_diff_eq!(aview1(fit.model.coefficients()), expected, epsilon = 1e-8);
        }
    }
}

#[test]
fn unsorted_and_repeated_indices_and_empty_rows_are_what_they_add_up_to() {
    let (starts, y) = (vec![0, 3, 3, 5, 6, 6], ndarray::array![1.0, 0.5, 4.0, -2.0, 0.0]);
    let dense = ndarray::array![[2.0, 0.0, 4.0], [0.0, 0.0, 0.0], [5.0, 4.0, 0.0], [0.0, 6.0, 0.0], [0.0, 0.0, 0.0]];
    let fit = |x: Matrix<'_>| Trainer::new().l2(0.1).fit(&Dataset::new(x, y.clone()).unwrap()).unwrap().model;
    let (values, expected) = ([1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], fit(dense.view().into()));
    let by_columns = Matrix::csc(5, vec![0, 2, 4, 5], &[2_u16, 0, 2, 3, 0], &[5.0, 2.0, 4.0, 6.0, 4.0]);
    for x in [Matrix::csr(3, starts.clone(), &[2_i64, 0, 2, 1, 0, 1], &values), by_columns] {
        assert_abs_diff_eq!(fit(x.unwrap()).coefficients(), expected.coefficients(), epsilon = 1e-14);
    }
    for indices in [[2_i32, 0, 3, 1, 0, 1], [2, 0, -1, 1, 0, 1]] {
        assert!(matches!(Matrix::csr(3, starts.clone(), &indices, &values), Err(Error::Shape(_))));
    }
    let with_nan = Matrix::csr(3, starts, &[2_u32, 0, 1, 1, 0, 1], &[1.0, 2.0, 3.0, 4.0, f64::NAN, 6.0]).unwrap();
    assert_eq!(
        Trainer::new().fit(&Dataset::new(with_nan, y.clone()).unwrap()).unwrap_err().to_string(),
        "X[2, 0] is NaN"
    );
}

/// Rows of ten entries, most of them in the first few of many columns.
fn skewed(rows: usize, columns: usize) -> CsMat<f64> {
    let (draws, mut x) = (normal(3, rows, 10), sprs::TriMat::new((rows, columns)));
    for ((row, _), draw) in draws.indexed_iter() {
        x.add_triplet(row, (columns as f64).powf((draw * 1e3).abs().fract()) as usize - 1, draw.abs());
    }
    x.to_csr()
}

#[test]
fn fifty_thousand_columns_need_no_square_matrix() {
    let x = skewed(20_000, 50_000);
    let y = (&x * &normal(4, 50_000, 1) + normal(5, 20_000, 1)).column(0).mapv(|score| f64::from(score > 0.0));
    let data = Dataset::new(Matrix::try_from(x.view()).unwrap(), y.view()).unwrap();
    for (loss, l1) in [(Loss::Squared, 0.0), (Loss::Logistic, 0.0), (Loss::Logistic, 1e-4)] {
        for device in [Device::Cpu].into_iter().chain(gpu()) {
            let fit = Trainer::new().loss(loss).l1(l1).l2(1e-4).device(device).fit(&data).unwrap();
            let residuals = (fit.model.predict(Matrix::try_from(x.view()).unwrap()).unwrap() - &y) / 20_000.0;
            let steepest = |(slope, &value): (&f64, &f64)| match value {
                0.0 => (slope.abs() - l1).max(0.0),
                _ => slope + 1e-4 * value + l1 * value.signum(),
            };
            let slopes = &x.transpose_view() * &residuals;
            let bound =
                slopes.iter().zip(fit.model.coefficients()).map(|own| steepest(own).powi(2)).sum::<f64>() / 2e-4;
            assert!(fit.report.converged && bound < 1e-13 * fit.report.objective, "{bound:e}\n{}", fit.report);
        }
    }
}

/// Column `j` of `x` as column `7 + 5000 j` of 65,536, as a hash would leave it.
fn hashed(x: &Array2<f64>) -> CsMat<f64> {
    let mut wide = sprs::TriMat::new((x.nrows(), 1 << 16));
    x.indexed_iter().filter(|own| *own.1 != 0.0).for_each(|((i, j), &value)| wide.add_triplet(i, 7 + 5000 * j, value));
    wide.to_csr()
}

/// The values of those columns in each run of `width`, and any after the columns. All others must be 0.
fn unhashed(values: &[f64], width: usize) -> Vec<f64> {
    let is_used = |at: usize| at % width % 5000 == 7 && at % width < 45_000 || at % width == 1 << 16;
    assert!((0..values.len()).all(|at| is_used(at) || values[at] == 0.0));
    (0..values.len()).filter(|&at| is_used(at)).map(|at| values[at]).collect()
}

#[test]
fn empty_columns_change_nothing() {
    for loss in [Loss::Squared, Loss::Poisson, Loss::Multinomial] {
        let problem = drawn(Problem::with_target(thinned(6, 300, 9, 0.8), 1.0), loss, 3, 1.0, 0.0);
        let (x, compact) = (hashed(&problem.x), Dataset::new(problem.x.view(), problem.y.view()).unwrap());
        let (data, trainer) = (dataset(&x, &problem), Trainer::new().loss(loss).l2(0.01));
        for trainer in [trainer.clone(), trainer.clone().l1(0.01), trainer.clone().cv(Search::l2(3))] {
            let [ours, expected] = [&data, &compact].map(|data| trainer.fit(data).unwrap().model);
            for part in [Model::coefficients, Model::means, Model::deviations] {
                assert_abs_diff_eq!(&unhashed(part(&ours), 1 << 16)[..], part(&expected), epsilon = 1e-8);
            }
            assert_abs_diff_eq!(ours.intercepts(), expected.intercepts(), epsilon = 1e-8);
        }

        let splits = [Split { train: (0..200).collect(), test: (200..300).collect() }];
        let path = Path { penalties: vec![Penalty { l1: 0.0, l2: 0.1 }], against_sum: false };
        let [ours, expected] =
            [&data, &compact].map(|data| trainer.fit_paths(&mut trainer.load(data).unwrap(), &splits, &path).unwrap());
        let parameters = unhashed(&ours[0][0].parameters, (1 << 16) + 1);
        assert_abs_diff_eq!(&parameters[..], &expected[0][0].parameters[..], epsilon = 1e-8);

        let first = trainer.fit(&data).unwrap();
        let observer = |iteration: &Iteration<'_>| {
            assert!(iteration.parameters.is_none());
            ControlFlow::Continue(())
        };
        let again = trainer.init(Init::Model(first.model)).fit_observed(&data, observer).unwrap();
        assert_relative_eq!(again.report.history[0], first.report.objective, max_relative = 1e-12);
        assert!(verify(&data, loss, &devices()).unwrap().iter().all(|check| check.passed));
    }
}

#[test]
fn columns_keep_their_names_among_empty_ones() {
    let mut x = thinned(7, 300, 9, 0.8);
    let repeated = x.column(1).to_owned();
    x.column_mut(4).assign(&repeated);
    let mut problem = Problem::with_target(x, 1.0);
    let fit = |problem: &Problem, trainer: Trainer| trainer.fit(&dataset(&hashed(&problem.x), problem));
    let notices = fit(&problem, Trainer::new()).unwrap().report.notices;
    assert_eq!(notices, [Notice::Collinear(vec!["c5008".into(), "c20008".into()])]);
    let refusal = fit(&problem, Trainer::new().std_errors(StdErrors::Classical)).unwrap_err();
    assert!(refusal.to_string().ends_with("not 65537"), "{refusal}");

    problem.y =
        problem.x.column(2).iter().zip(0..).map(|(&value, row)| f64::from(value == 0.0 && row % 2 == 0)).collect();
    let notices = fit(&problem, Trainer::new().loss(Loss::Poisson)).unwrap().report.notices;
    assert!(notices.contains(&Notice::Unbounded(vec!["c10008".into()])), "{notices:?}");

    problem.x[(5, 3)] = f64::NAN;
    assert_eq!(fit(&problem, Trainer::new()).unwrap_err().to_string(), "X[5, 15007] is NaN");
    problem.x.fill(0.0);
    assert_eq!(fit(&problem, Trainer::new()).unwrap().model.coefficients(), [0.0; 1 << 16]);
}

#[test]
fn a_table_with_many_levels_needs_no_dense_matrix() {
    // Each shop is in one town, so the towns are collinear with the shops.
    let line = |row: usize| {
        let (shop, size) = (row * 7 % 3001, (row % 13) as f64);
        format!("s{shop},t{},{size},{}\n", shop % 5, 2.0 * size + (shop % 11) as f64 + (row / 3001 % 2) as f64)
    };
    let folder = Folder::new();
    folder
        .write("sales.csv", (0..60_020).map(line).fold("shop,town,size,sales\n".to_string(), |all, line| all + &line));
    let fit = folder.json("train sales.csv --target sales -o m.json");
    assert_relative_eq!(fit["coefficients"]["size"].as_f64().unwrap(), 2.0, max_relative = 1e-3);
    assert_relative_eq!(fit["metrics"]["rmse"].as_f64().unwrap(), 0.5, max_relative = 1e-3);
    assert_relative_eq!(
        folder.json("eval m.json sales.csv")["metrics"]["rmse"].as_f64().unwrap(),
        0.5,
        max_relative = 1e-3
    );
}

#[test]
fn collinear_levels_of_many_sparse_rows_get_the_least_norm_and_are_named() {
    let mut x = thinned(6, 50_000, 300, 2.3);
    let sum = &x.column(0) + &x.column(1);
    x.column_mut(2).assign(&sum);
    let problem = Problem::with_target(x, 0.5);
    let fit = Trainer::new().fit(&dataset(&CsMat::csr_from_dense(problem.x.view(), 0.0), &problem)).unwrap();
    assert_abs_diff_eq!(
        fit.model.coefficients(),
        problem.fit(&Trainer::new(), Device::Cpu).model.coefficients(),
        epsilon = 1e-5
    );
    assert_eq!(fit.report.notices, [Notice::Collinear(["c1", "c2", "c3"].map(String::from).into())]);
}

const LIBSVM: &str = "+1 1:0.5 3:2\n-1 2:1\n+1 1:1 2:-1 4:1e-1\n-1\n-1 3:1 4:7\n";

#[test]
fn libsvm_files_as_people_write_them() {
    let folder = Folder::new();
    let train = |text: &[u8]| {
        folder.write("data", text);
        folder.json("train data --loss logistic --l2 0.1")["coefficients"].clone()
    };
    let expected = train(LIBSVM.as_bytes());
    assert_eq!(Vec::from_iter(expected.as_object().unwrap().keys()), ["1", "2", "3", "4"]);
    let untidy = "\u{feff}# made by \"hand\n\n1 qid:3 3:2\t1:.25 1:.25 # a note\r\n-1.0 qid:3 2:1 \r\n1 1:1 2:-1 4:0.1\n-1 qid:4\n-1 3:1 4:7";
    assert_eq!(train(untidy.as_bytes()), expected);
    assert_eq!(train(&zstd::encode_all(LIBSVM.as_bytes(), 1).unwrap()), expected);
    let from_zero =
        train(LIBSVM.replace("1:", "0:").replace("2:", "1:").replace("3:", "2:").replace("4:", "3:").as_bytes());
    assert_eq!((&from_zero["0"], &from_zero["3"]), (&expected["1"], &expected["4"]));

    for (line, words) in [
        ("1 2:x", "\"2:x\" is not"),
        ("1,2 3:1", "not a label"),
        ("1 2:inf", "not finite"),
        ("1 99999999999:1", "index of"),
    ] {
        folder.write("bad", format!("{LIBSVM}{line}\n"));
        folder.fails("train bad", 1, &["bad line 6", words]);
    }
}

#[test]
fn the_width_and_the_base_of_a_test_file_come_from_the_model() {
    let folder = Folder::new();
    folder.write("train", LIBSVM);
    folder.write("test", "0 2:1\n2:1 9:5 0:3\n");
    let fit = folder.json("train train --l2 0.1 -o m.json");
    let expected = fit["intercept"].as_f64().unwrap() + fit["coefficients"]["2"].as_f64().unwrap();
    let (printed, said) = folder.run("predict m.json test");
    assert_eq!(Vec::from_iter(printed.lines().skip(1).map(|line| line.parse::<f64>().unwrap())), [expected; 2]);
    assert!(said.contains("2 values had an index"), "{said}");
    folder.fails("predict m.json penguins.csv", 1, &["no LIBSVM file"]);
}

#[test]
fn a_model_of_a_matrix_keeps_every_bit_and_asks_for_the_base() {
    let (folder, x) = (Folder::new(), skewed(100, 1_000_000));
    let data = Dataset::new(Matrix::try_from(x.view()).unwrap(), normal(1, 100, 1).column(0).to_owned()).unwrap();
    let model = Trainer::new().l2(0.1).fit(&data).unwrap().model;
    model.save(folder.path("m.json")).unwrap();
    assert!(Model::load(folder.path("m.json")).unwrap() == model && folder.read("m.json").len() < 100_000);
    folder.write("test", "0 1:1\n");
    folder.fails("predict m.json test", 1, &["--index-base"]);
    let printed = folder.run("predict m.json test --index-base 1").0;
    assert_eq!(printed.lines().nth(1).unwrap().parse(), Ok(model.intercept() + model.coefficients()[0]));
}
