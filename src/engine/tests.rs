//! The CPU kernels against the reference, at every instruction set, memory order and remainder.

use faer::MatRef;
use fearless_simd::Level;
use ndarray::{Array1, Array2, ShapeBuilder};

use super::cpu::{Cpu, CpuEngine, Survey, scores};
use super::{Design, Engine, PassEngine, ReferenceEngine, Sample, Sums};
use crate::data::{Dataset, ElementType, Matrix, Precision, Real, synthetic};
use crate::problem::{Interruption, Loss, Task};

/// Seeded rows. If `weighted`, every third has no weight, and holds values that must not matter.
pub(super) fn problem<T: Real>(rows: usize, columns: usize, column_major: bool, weighted: bool) -> Dataset<'static> {
    let draws = synthetic::uniform((rows * 131 + columns) as u64, rows * (columns + 2));
    let ignored = |row: usize| weighted && row % 3 == 1;
    let value = |i: usize, j: usize| if ignored(i) { 1e30 } else { (j % 5) as f64 + draws[i * (columns + 2) + j] };
    let x = Array2::from_shape_fn((rows, columns).set_f(column_major), |(i, j)| T::nearest(value(i, j)));
    let data = Dataset::new(x, Array1::from_shape_fn(rows, |i| value(i, columns))).unwrap();
    let weights = Array1::from_shape_fn(rows, |i| if ignored(i) { 0.0 } else { 2.0 + value(i, columns + 1) });
    if weighted { data.with_weights(weights).unwrap() } else { data }
}

pub(super) const ELEMENT_TYPES: [ElementType; 6] =
    [ElementType::F64, ElementType::F32, ElementType::F16, ElementType::Bf16, ElementType::I8, ElementType::U8];

/// Seeded values of this type, of about the size that a byte holds.
pub(super) fn matrix_of_type(element: ElementType, rows: usize, columns: usize, column_major: bool) -> Matrix<'static> {
    let draws = synthetic::uniform((rows + columns) as u64, rows * columns);
    let values = Array2::from_shape_fn((rows, columns).set_f(column_major), |(i, j)| {
        100.0 * draws[i * columns + j] + (j % 20) as f64
    });
    match element {
        ElementType::F64 => values.into(),
        ElementType::F32 => values.mapv(|value| value as f32).into(),
        ElementType::F16 => values.mapv(half::f16::from_f64).into(),
        ElementType::Bf16 => values.mapv(half::bf16::from_f64).into(),
        ElementType::I8 => values.mapv(|value| value as i8).into(),
        ElementType::U8 => values.mapv(|value| (value + 130.0) as u8).into(),
    }
}

/// The task of `loss` on rows that are prepared for it.
pub(super) fn task(data: Dataset<'_>, loss: Loss) -> Task<'_> {
    let statistics = Survey::new(&data, cpus()[0], Precision::F64).unwrap().statistics;
    Task::new(data, loss, &statistics)
}

/// Every loss with one output, and those that can have more with each of `outputs`.
pub(super) fn losses(outputs: &[usize]) -> impl Iterator<Item = (Loss, usize)> {
    let powers = [0.0, 1.0, 1.2, 2.0, 3.0].map(|power| Loss::Tweedie { power });
    let single = Loss::ALL.into_iter().filter(|&loss| loss != Loss::Multinomial).chain(powers).map(|loss| (loss, 1));
    single.chain(outputs.iter().flat_map(|&count| [(Loss::Squared, count), (Loss::Multinomial, count)]))
}

/// Weighted rows for `loss`, with offsets if it takes them, and parameters that give scores of about `spread`.
pub(super) fn trial(
    rows: usize,
    columns: usize,
    (loss, outputs): (Loss, usize),
    spread: f64,
) -> (Task<'static>, Vec<f64>) {
    let mut task = Task::trial(rows, columns, outputs, loss, cpus()[0].threads).unwrap();
    task.loss = loss;
    if loss.refuses(0.0).is_some() {
        task.data.y[0] = Array1::from_shape_fn(rows, |row| 0.5 + (row % 5) as f64).into();
    }
    if outputs == 1 && loss.link() != crate::problem::Link::Identity {
        task.data = task.data.with_offsets(Array1::linspace(-0.5, 0.5, rows)).unwrap();
    }
    let draws = synthetic::uniform(5, outputs * (columns + 1));
    (task, draws.iter().map(|draw| draw * spread / (columns as f64).sqrt()).collect())
}

pub(super) fn exact(task: &Task<'_>, parameters: &[f64]) -> Sums {
    ReferenceEngine::new(task).sums(task, parameters).unwrap()
}

fn cpus() -> Vec<Cpu> {
    let cpu = Cpu::new(None).unwrap();
    let mut levels = vec![cpu.level, Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(cpu.level.as_avx2().map(Level::Avx2));
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    levels.into_iter().map(|level| Cpu { level, ..cpu }).collect()
}

fn shapes() -> impl Iterator<Item = (usize, usize)> {
    let every_width = (1..=70).map(|columns| (37, columns));
    let every_height = (1..=70).flat_map(|rows| [(rows, 3), (rows, 67)]);
    every_width.chain(every_height).chain([(1023, 2), (1025, 1), (130, 1030), (70_001, 5), (3_001, 129)])
}

fn check_kernels<T: Real>(arithmetic: Precision, tolerance: f64) {
    for (rows, columns) in shapes() {
        for (column_major, weighted) in [(false, false), (false, true), (true, false), (true, true)] {
            let data = problem::<T>(rows, columns, column_major, weighted);
            let parameters = synthetic::uniform(9, columns + 1);
            for cpu in cpus() {
                let case =
                    format!("{rows} x {columns}, {}, column-major {column_major}, weighted {weighted}", cpu.name());
                let statistics = Survey::new(&data, cpu, arithmetic).unwrap().statistics;
                for j in [0, columns - 1] {
                    let mean_of = |f: &dyn Fn(f64) -> f64| {
                        (0..rows).map(|i| data.weight(i) * f(data.x.get(i, j))).sum::<f64>() / rows as f64
                    };
                    let mean = mean_of(&|x| x);
                    let deviation = mean_of(&|x| (x - mean).powi(2)).sqrt();
                    assert!((statistics.means[j] - mean).abs() < tolerance, "mean of {case}");
                    assert!((statistics.deviations[j] - deviation).abs() < tolerance, "deviation of {case}");
                }

                let task = Task::new(data.view(), Loss::Squared, &statistics);
                let (units, exact) = (&task.units, exact(&task, &parameters));
                let error = CpuEngine::new(cpu, arithmetic).sums(&task, &parameters).unwrap().error(&exact);
                assert!(error < tolerance, "pass of {case}: {error:e}");

                let model = units.to_original(&parameters);
                let doubled = CpuEngine::new(cpu, arithmetic).doubled_sums(&Design::new(&data, units), &model);
                assert!(doubled.error(&exact) < 1e-10, "doubled pass of {case}");
                let mut predictions = vec![0.0; rows];
                assert!(scores(
                    cpu,
                    &data.x,
                    (&vec![0.0; columns], &[]),
                    &parameters[..columns],
                    &[0.5],
                    &mut predictions
                ));
                for i in (0..rows).filter(|&i| data.weight(i) > 0.0) {
                    let expected = 0.5 + (0..columns).map(|j| data.x.get(i, j) * parameters[j]).sum::<f64>();
                    assert!((predictions[i] - expected).abs() < 1e-11, "row {i} of {case}");
                }
            }
        }
    }
}

#[test]
fn f32_kernels_agree_with_the_reference() {
    check_kernels::<f32>(Precision::F32, 1e-5);
}

#[test]
fn f64_kernels_agree_with_the_reference() {
    check_kernels::<f64>(Precision::F64, 1e-12);
}

#[test]
fn f64_kernels_on_f32_data_agree_with_the_reference() {
    check_kernels::<f32>(Precision::F64, 1e-12);
}

#[test]
fn narrow_types_are_read_as_the_numbers_that_they_hold() {
    let shapes = [(1, 1), (37, 3), (1025, 17), (301, 67), (9, 5000), (20_001, 33)];
    for (element, (rows, columns)) in
        ELEMENT_TYPES[2..].iter().flat_map(|&element| shapes.map(|shape| (element, shape)))
    {
        for (column_major, outputs) in [(false, 1), (true, 1), (false, 6), (true, 6)] {
            let (mut task, parameters) = trial(rows, columns, (Loss::Squared, outputs), 1.0);
            task.data.x = matrix_of_type(element, rows, columns, column_major);
            task.units.scales.fill(60.0);
            let mut wide = task.data.view();
            wide.x = Array2::from_shape_fn((rows, columns), |(i, j)| task.data.x.get(i, j)).into();
            let (design, exact) = (Design::new(&task.data, &task.units), exact(&task, &parameters));
            let expected = Survey::new(&wide, cpus()[0], Precision::F64).unwrap().statistics.deviations;
            for (cpu, (precision, tolerance)) in
                cpus().into_iter().flat_map(|cpu| [(cpu, (Precision::F32, 1e-5)), (cpu, (Precision::F64, 1e-12))])
            {
                let mut engine = CpuEngine::new(cpu, precision);
                let error = engine.sums(&task, &parameters).unwrap().error(&exact);
                assert!(error < tolerance, "{rows} x {columns} {element:?}, {}: {error:e}", cpu.name());
                let found = Survey::new(&task.data, cpu, precision).unwrap().statistics.deviations;
                approx::assert_relative_eq!(&found[..], &expected[..], max_relative = tolerance);
                let rows = [rows - 1, 0, rows / 2];
                let of_wide = engine.scores(&Design { data: &wide, ..design }, &rows, &parameters);
                approx::assert_relative_eq!(
                    &engine.scores(&design, &rows, &parameters)[..],
                    &of_wide[..],
                    epsilon = 1e-12
                );
            }
        }
    }
}

#[test]
fn every_loss_agrees_with_the_reference_at_ordinary_and_extreme_scores() {
    for case in losses(&[2, 4, 5, 33, 1000]) {
        for (rows, columns, spread) in [(1, 1, 1.0), (131, 7, 1.0), (77, 70, 1.0), (90, 3, 12.0)] {
            let (mut task, parameters) = trial(rows, columns, case, spread);
            let exact = exact(&task, &parameters);
            for column_major in [false, true] {
                let value = |(i, j)| task.data.x.get(i, j) as f32;
                task.data.x = Array2::from_shape_fn((rows, columns).set_f(column_major), value).into();
                for (cpu, (precision, tolerance)) in
                    cpus().into_iter().flat_map(|cpu| [(cpu, (Precision::F32, 1e-5)), (cpu, (Precision::F64, 1e-13))])
                {
                    let error = CpuEngine::new(cpu, precision).sums(&task, &parameters).unwrap().error(&exact);
                    assert!(error < tolerance * spread, "{case:?}, {rows} x {columns}, {}: {error:e}", cpu.name());
                }
            }
        }
    }
}

#[test]
fn sparse_kernels_agree_with_the_reference_on_the_same_rows_filled_in() {
    for (case, (rows, columns)) in losses(&[2, 9])
        .flat_map(|case| [(case, (131, 40)), (case, (3, 1))])
        .chain([((Loss::Logistic, 1), (150_001, 9))])
    {
        let (task, parameters) = trial(rows, columns, case, 1.0);
        let sparse = task.thinned().unwrap();
        let mut dense = sparse.clone();
        dense.data.x = sparse.data.x.to_dense();
        let expected = exact(&dense, &parameters);
        for found in
            [exact(&sparse, &parameters), CpuEngine::new(cpus()[0], Precision::F64).sums(&sparse, &parameters).unwrap()]
        {
            assert!(found.error(&expected) < 1e-12, "{case:?}, {rows} x {columns}");
        }
    }
}

#[test]
fn the_gradient_of_every_loss_is_its_derivative() {
    for case in losses(&[3]) {
        let (task, parameters) = trial(50, 4, case, 1.0);
        for (j, derivative) in exact(&task, &parameters).gradient.into_iter().enumerate() {
            let loss_at = |step: f64| {
                let mut moved = parameters.clone();
                moved[j] += step;
                exact(&task, &moved).loss()
            };
            let slope = (loss_at(1e-5) - loss_at(-1e-5)) / 2e-5;
            assert!((slope - derivative).abs() < 1e-7 * (1.0 + slope.abs()), "{case:?}: {slope} is not {derivative}");
        }
    }
}

#[test]
fn the_curvature_of_every_loss_is_the_derivative_of_its_slope() {
    for (loss, _) in losses(&[]) {
        for (score, target) in [(-2.5, 1.0), (0.3, 1.0), (0.3, 0.0), (-0.5, 0.0)] {
            let slope = |step: f64| loss.terms(score + step, target).derivative;
            let (expected, found) = ((slope(1e-5) - slope(-1e-5)) / 2e-5, loss.curvature(score, target));
            let agrees = (expected.max(0.0) - found).abs() < 1e-7 * (1.0 + found);
            assert!(agrees || loss.refuses(target).is_some(), "{loss} at {score}, {target}: {found} is not {expected}");
        }
    }
}

#[test]
fn certain_classes_neither_overflow_nor_lose_their_digits() {
    let [right, wrong] = [1.0, 0.0].map(|target| Loss::Logistic.terms(600.0_f64, target));
    assert_eq!((wrong.value, wrong.derivative), (600.0, 1.0));
    approx::assert_relative_eq!(right.value, (-600.0_f64).exp(), epsilon = 0.0, max_relative = 1e-12);
    let mut scores = [1e6, 1e6 - 50.0, -1e6];
    crate::problem::log_softmax::<f64>(&mut scores);
    approx::assert_relative_eq!(
        &scores[..],
        &[-(-50.0_f64).exp(), -50.0, -2e6][..],
        epsilon = 0.0,
        max_relative = 1e-12
    );
}

#[test]
fn a_comparison_of_sums_notices_a_wrong_entry_and_a_nan() {
    let exact = Sums { losses: vec![1.0], gradient: vec![1.0, 1.0], weight: 2.0 };
    assert_eq!(Sums { gradient: vec![1.0, 1.5], ..exact.clone() }.error(&exact), 0.25);
    assert!(Sums { gradient: vec![f64::NAN, 1.0], ..exact.clone() }.error(&exact).is_nan());
}

/// Every operation on chosen rows, as one list of numbers.
fn results_of_all_operations(engine: &dyn Engine, design: &Design<'_>, precision: Precision) -> Vec<f64> {
    let width = design.width();
    let sample = Sample::of_rows(design.data, (0..design.data.rows()).step_by(2));
    let values = synthetic::uniform(3, 2 * width.max(sample.rows.len()));
    let vectors = &values[..2 * width];
    let basis = MatRef::from_column_major_slice(vectors, width, 2);
    let mut results = Vec::new();
    for basis in [None, Some(basis)] {
        let gram = engine.gram(design, &sample, basis, precision, &Interruption::default()).unwrap().to_full();
        results.extend(gram.col_iter().flat_map(|column| column.iter().copied()));
    }
    results.extend(engine.copy_rows(design, &sample).matrix().row_iter().flat_map(|row| row.iter().copied()));
    // The other operations always take all features, and no targets.
    if design.features.is_none() && !design.has_targets {
        results.extend(engine.scores(design, &sample.rows, vectors));
        let weights = MatRef::from_column_major_slice(&values[..2 * sample.rows.len()], sample.rows.len(), 2);
        let weights = crate::data::matrix_of(sample.rows.len(), 2, |i, k| weights[(i, k)].abs());
        for moments in engine.moments(design, &sample.rows, weights.as_ref()) {
            results.extend(moments.sums.into_iter().chain(moments.squares));
        }
        let mut sums = vec![0.0; 2 * width];
        engine.batch_products(design)(
            &sample.rows,
            vectors,
            &mut |scores| scores.iter_mut().for_each(|z| *z = z.sin()),
            &mut sums,
        );
        results.extend(sums);
    }
    results
}

#[test]
fn every_operation_on_chosen_rows_agrees_with_the_reference() {
    let dense = |rows, column_major| task(problem::<f32>(rows, 9, column_major, true), Loss::Squared);
    let sparse = trial(300, 9, (Loss::Squared, 2), 1.0).0.thinned().unwrap();
    for task in [dense(70, false), dense(70, true), dense(20_001, false), sparse] {
        let all = Design::new(&task.data, &task.units);
        for design in [all, Design { features: Some(&[0, 4, 7]), ..all }, Design { has_targets: true, ..all }] {
            let expected = results_of_all_operations(&ReferenceEngine::new(&task), &design, Precision::F64);
            for (cpu, (precision, tolerance)) in
                cpus().into_iter().flat_map(|cpu| [(cpu, (Precision::F32, 1e-5)), (cpu, (Precision::F64, 1e-11))])
            {
                let found = results_of_all_operations(&CpuEngine::new(cpu, precision), &design, precision);
                approx::assert_relative_eq!(&found[..], &expected[..], epsilon = tolerance, max_relative = tolerance);
            }
        }
    }
}
