//! Bad arrays and options give errors that say what and where.

use downslope::{Dataset, Device, Error, Init, Loss, Solver, Trainer};
use ndarray::{Array1, Array2, ShapeBuilder, array};

use crate::support::{Folder, Problem, devices, normal};

#[test]
fn wrong_shapes() {
    let message = |rows, columns, targets| {
        Dataset::new(Array2::<f32>::zeros((rows, columns)), Array1::<f32>::zeros(targets)).unwrap_err().to_string()
    };
    assert_eq!(message(3, 2, 4), "X has 3 rows but y has 4 values");
    assert!(message(0, 2, 0).contains("0 rows") && message(3, 0, 3).contains("0 columns"));
    let model = Problem::new(10, 2).fit(&Trainer::new(), Device::Cpu).model;
    assert!(matches!(model.predict(Array2::<f64>::zeros((1, 3))), Err(Error::Shape(_))));
    assert_eq!(model.predict(Array2::<f64>::zeros((0, 2))).unwrap().len(), 0);
    let error = Trainer::new().init(Init::Model(model)).fit(&Problem::new(10, 3).dataset()).unwrap_err();
    assert_eq!(error.to_string(), r#"feature 3 is absent in the starting model, but "c3" here"#);
}

#[test]
fn a_value_that_is_not_finite_is_located() {
    for (value, name) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "infinity")] {
        for (column_major, row) in [(false, 0), (false, 4321), (true, 4999)] {
            let mut x = Array2::from_shape_fn((5000, 3).set_f(column_major), |(i, j)| (i * j % 7) as f32);
            let mut y = x.column(1).to_owned();
            let message = |x: &Array2<f32>, y: &Array1<f32>, device| {
                Trainer::new().device(device).fit(&Dataset::new(x.view(), y.view()).unwrap()).unwrap_err().to_string()
            };
            let model = Trainer::new().fit(&Dataset::new(x.view(), y.view()).unwrap()).unwrap().model;
            y[row] = value;
            assert_eq!(message(&x, &y, Device::Cpu), format!("y[{row}] is {name}"));
            x[(row, 2)] = value;
            assert!(devices().into_iter().all(|device| message(&x, &y, device) == format!("X[{row}, 2] is {name}")));
            assert_eq!(model.predict(x).unwrap_err().to_string(), format!("X[{row}, 2] is {name}"));
        }
    }
}

#[test]
fn bad_weights() {
    let problem = Problem::new(3, 1);
    let message = |weights: Array1<f64>| problem.dataset().with_weights(weights).unwrap_err().to_string();
    assert_eq!(message(array![1.0, -2.0, 1.0]), "weights[1] is negative (-2)");
    assert_eq!(message(array![1.0, 1.0, f64::NAN]), "weights[2] is NaN");
    assert_eq!(message(array![f64::INFINITY, 1.0, 1.0]), "weights[0] is infinity");
    assert_eq!(message(array![0.0, 0.0, 0.0]), "all weights are zero");
    assert_eq!(message(array![1.0]), "X has 3 rows but there are 1 weights");
}

#[test]
fn classes_of_one_row_are_refused_only_in_files() {
    let x = normal(1, 50, 40);
    let y = Array1::from_shape_fn(50, |row| (row % 30) as f64);
    let data = Dataset::new(x.view(), y.view()).unwrap();
    let model = Trainer::new().loss(Loss::Multinomial).l2(1e-3).fit(&data).unwrap().model;
    assert_eq!(model.classify(x.view(), None).unwrap(), Vec::from_iter(y.iter().map(f64::to_string)));

    let folder = Folder::new();
    folder.write("few.csv", format!("x,y\n{}", String::from_iter((0..50).map(|row| format!("{row},{}\n", row % 30)))));
    let train = "train few.csv --target y --loss multinomial --l2 1";
    folder.fails(train, 1, &["too many distinct values", "--categorical y"]);
    assert_eq!(folder.json(&format!("{train} --categorical y"))["classes"].as_array().unwrap().len(), 30);
}

#[test]
fn options_out_of_range_are_named() {
    let new = Trainer::new;
    let cases = [
        (new().learning_rate(-0.1), "learning_rate"),
        (new().learning_rate(f64::NAN), "learning_rate"),
        (new().learning_rate(0.1).solver(Solver::Auto), "learning_rate"),
        (new().l2(-1.0), "l2"),
        (new().momentum(1.0), "momentum"),
        (new().tol(f64::INFINITY), "tol"),
        (new().batch_size(0), "batch_size"),
        (new().batch_size(5).device(Device::Gpu), "batch_size"),
        (new().threads(0), "threads"),
        (new().l1(-1.0), "l1"),
    ];
    for (trainer, expected) in cases {
        let outcome = trainer.fit(&Problem::new(5, 1).dataset());
        assert!(matches!(outcome, Err(Error::InvalidOption { name, .. }) if name == expected), "{outcome:?}");
    }
}
