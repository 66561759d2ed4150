//! A fit that runs on the GPU from start to end, and a matrix that stays there.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use downslope::half::{bf16, f16};
use downslope::{
    Dataset, Device, DeviceKind, DeviceMatrix, Error, Fit, Loss, Matrix, Path, Penalty, Search, Split, StdErrors,
    Trainer,
};
use ndarray::{Array1, Array2, Axis};
use sprs::CsMat;

use crate::losses::drawn;
use crate::support::{Problem, devices, gpu, normal};

fn single(problem: &Problem) -> Array2<f32> {
    problem.x.mapv(|value| value as f32)
}

fn assert_same_optimum(found: &Fit, expected: &Fit) {
    assert!(found.report.converged, "{}", found.report);
    assert_eq!(found.report.rows, expected.report.rows);
    // J itself is a sum in `f32`, so it shows less than the coefficients do.
    assert_relative_eq!(found.report.objective, expected.report.objective, max_relative = 1e-5);
    assert_abs_diff_eq!(found.model.coefficients(), expected.model.coefficients(), epsilon = 1e-3);
}

#[test]
fn the_host_reads_f32_data_only_to_upload_it() {
    let Some(device) = gpu() else { return };
    for (loss, outputs, l1) in
        [(Loss::Squared, 1, 0.0), (Loss::Squared, 1, 0.01), (Loss::Poisson, 1, 0.0), (Loss::Multinomial, 6, 0.0)]
    {
        let problem = drawn(Problem::new(30_000, 12).single(), loss, outputs, 1.0, 0.0);
        let trainer = Trainer::new().loss(loss).l1(l1);
        let fit = problem.fit(&trainer, device);
        assert_same_optimum(&fit, &problem.fit(&trainer, Device::Cpu));
        let report = fit.report;
        assert_eq!(report.passes - report.gpu_passes, 1, "{report}");
        assert!(
            report.upload_seconds > 0.0
                && report.gpu_seconds > 0.0
                && report.upload_seconds + report.gpu_seconds < report.seconds
        );
    }
}

#[test]
fn one_upload_serves_any_target_loss_and_weights() {
    let Some(device) = gpu() else { return };
    let base = Problem::new(30_000, 12).single();
    let x = DeviceMatrix::new(single(&base), device).unwrap();
    let weights = normal(7, 30_000, 1).column(0).exp();
    for (loss, outputs, weights) in [
        (Loss::Squared, 1, None),
        (Loss::Logistic, 1, Some(weights)),
        (Loss::Multinomial, 3, None),
        (Loss::Multinomial, 6, None),
    ] {
        let problem = Problem { weights, ..drawn(base.clone(), loss, outputs, 1.0, 0.0) };
        let data = Dataset::new(&x, problem.y.view()).unwrap();
        let data = problem.weights.iter().fold(data, |data, weights| data.with_weights(weights.view()).unwrap());
        let trainer = Trainer::new().loss(loss).l2(1e-3);
        let fit = trainer.fit(&data).unwrap();
        assert_same_optimum(&fit, &problem.fit(&trainer, Device::Cpu));
        assert_eq!((fit.report.upload_seconds, fit.report.passes), (0.0, fit.report.gpu_passes), "{}", fit.report);
        assert_abs_diff_eq!(
            fit.model.scores(&x, None).unwrap(),
            fit.model.scores(base.x.view(), None).unwrap(),
            epsilon = 1e-5
        );
        assert_eq!(trainer.device(Device::Cpu).fit(&data).unwrap().report.device.kind, DeviceKind::Cpu);
    }
}

#[test]
fn selected_rows_fit_as_a_copy_of_them_does() {
    let mut problem = drawn(Problem::new(900, 5), Loss::Poisson, 1, 1.0, 0.0);
    problem.x.mapv_inplace(|value| if value > 0.8 { value } else { 0.0 });
    let (dense, sparse) = (single(&problem), CsMat::csr_from_dense(problem.x.view(), 0.0));
    let forms: [Matrix<'_>; 3] = [dense.view().into(), problem.x.view().into(), sparse.view().try_into().unwrap()];
    let distinct = Vec::from_iter((0..900).rev().filter(|row| row % 4 > 0));
    let repeated = Vec::from_iter((0..700).map(|i| i * i % 900));
    for (device, form) in devices().into_iter().flat_map(|device| forms.iter().map(move |form| (device, form))) {
        let x = DeviceMatrix::new(form.view(), device).unwrap();
        for rows in [&distinct, &repeated] {
            let (copy, y) = (problem.x.select(Axis(0), rows), problem.y.select(Axis(0), rows));
            let (weights, offsets) = (Array1::linspace(1.0, 2.0, rows.len()), Array1::linspace(0.0, 0.3, rows.len()));
            let [view, copied] = [x.select(rows).unwrap(), copy.view().into()].map(|x| {
                Dataset::new(x, y.view())
                    .unwrap()
                    .with_weights(weights.view())
                    .unwrap()
                    .with_offsets(offsets.view())
                    .unwrap()
            });
            let trainer = Trainer::new().loss(Loss::Poisson);
            let [found, expected] =
                [&view, &copied].map(|data| trainer.clone().std_errors(StdErrors::Robust).fit(data).unwrap());
            assert_same_optimum(&found, &expected);
            let error = |fit: &Fit| fit.report.inference.as_ref().unwrap().estimates[0].unwrap().std_error;
            assert_relative_eq!(error(&found), error(&expected), max_relative = 1e-5);
            assert_eq!(found.report.gpu_passes > 0, device == Device::Gpu && rows == &distinct);
            assert_eq!(found.report.upload_seconds, 0.0);
            assert_relative_eq!(
                found.model.evaluate(&view).unwrap().deviance.unwrap(),
                expected.model.evaluate(&copied).unwrap().deviance.unwrap(),
                max_relative = 1e-5
            );

            let splits = [Split { train: (100..rows.len()).collect(), test: (0..100).collect() }];
            let path = Path { penalties: vec![Penalty { l1: 0.0, l2: 0.1 }], against_sum: true };
            let [found, expected] = [&view, &copied]
                .map(|data| trainer.fit_paths(&mut trainer.load(data).unwrap(), &splits, &path).unwrap()[0][0].loss);
            assert_relative_eq!(found, expected, max_relative = 1e-5);
        }
    }
}

#[test]
fn rows_far_from_the_others_are_uploaded_again_in_their_own_units() {
    let Some(device) = gpu() else { return };
    let mut problem = Problem::new(2000, 3);
    problem.x.slice_mut(ndarray::s![..500, 0]).mapv_inplace(|value| value + 1e9);
    let (x, rows) = (DeviceMatrix::new(problem.x.view(), device).unwrap(), Vec::from_iter(0..500));
    let fit =
        Trainer::new().fit(&Dataset::new(x.select(&rows).unwrap(), problem.y.select(Axis(0), &rows)).unwrap()).unwrap();
    let copy = Dataset::new(problem.x.select(Axis(0), &rows), problem.y.select(Axis(0), &rows)).unwrap();
    assert_same_optimum(&fit, &Trainer::new().fit(&copy).unwrap());
    assert!(fit.report.upload_seconds > 0.0);
}

#[test]
fn a_search_of_f64_data_makes_four_fifths_of_its_passes_on_the_gpu() {
    let Some(device) = gpu() else { return };
    let problem = drawn(Problem::new(30_000, 10), Loss::Logistic, 1, 1.0, 0.0);
    let [on_gpu, on_cpu] = [device, Device::Cpu]
        .map(|device| problem.fit(&Trainer::new().loss(Loss::Logistic).cv(Search::l2(3)), device).report);
    assert!(5 * on_gpu.gpu_passes >= 4 * on_gpu.passes, "{on_gpu}");
    let [found, expected] = [on_gpu, on_cpu]
        .map(|report| Array1::from_iter(report.cross_validation.unwrap().points.iter().map(|point| point.loss)));
    assert_relative_eq!(found, expected, max_relative = 1e-3);
}

#[test]
fn narrow_types_give_the_fit_of_the_numbers_that_they_hold() {
    let whole = (normal(1, 25_000, 11) * 20.0).mapv(|value| value.round().clamp(-127.0, 127.0));
    let (positive, signs) = (&whole + 128.0, whole.mapv(|value| f64::from(value > 0.0)));
    let cases: [(Matrix<'_>, _); 5] = [
        (whole.mapv(f16::from_f64).into(), &whole),
        (whole.mapv(bf16::from_f64).into(), &whole),
        (whole.mapv(|value| value as i8).into(), &whole),
        (positive.mapv(|value| value as u8).into(), &positive),
        (whole.mapv(|value| value > 0.0).into(), &signs),
    ];
    for (x, numbers) in cases {
        let problem = drawn(Problem::with_target(numbers.clone(), 1.0), Loss::Logistic, 1, 1.0, 0.0);
        let trainer = Trainer::new().loss(Loss::Logistic);
        let expected = problem.fit(&trainer, Device::Cpu);
        for device in devices() {
            let fit = trainer.clone().device(device).fit(&Dataset::new(x.view(), problem.y.view()).unwrap()).unwrap();
            assert_same_optimum(&fit, &expected);
            assert_abs_diff_eq!(
                fit.model.predict(x.view()).unwrap(),
                fit.model.predict(numbers.view()).unwrap(),
                epsilon = 1e-12
            );
        }
    }
}

#[test]
fn bad_input_is_named_before_and_after_the_upload() {
    for device in devices() {
        let mut x = Array2::from_elem((50, 3), f16::ONE);
        let y = Array1::from_shape_fn(3, |row| if row == 1 { f64::NAN } else { 1.0 });
        let resident = DeviceMatrix::new(x.view(), device).unwrap();
        assert!(matches!(resident.select(&[50]), Err(Error::Shape(_))));
        let error = Trainer::new().fit(&Dataset::new(resident.select(&[9, 30, 4]).unwrap(), y).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "y[1] is NaN");
        drop(resident);
        for (bad, name) in [(f16::NAN, "NaN"), (f16::INFINITY, "infinity")] {
            x[(17, 2)] = bad;
            assert_eq!(DeviceMatrix::new(x.view(), device).unwrap_err().to_string(), format!("X[17, 2] is {name}"));
        }
    }
}
