//! The CPU kernels against the reference, at every instruction set, memory order and remainder.

use fearless_simd::Level;
use ndarray::{Array1, Array2, ShapeBuilder};

use super::cpu::{Cpu, CpuEngine, Survey, doubled_sums, scores};
use super::{Engine, ReferenceEngine};
use crate::data::{Dataset, Precision, Real, synthetic};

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

                let units = statistics.standard_units(T::PRECISION);
                let exact = ReferenceEngine::new(&data, &units).sums(&parameters).unwrap();
                let error = CpuEngine::new(&data, &units, cpu, arithmetic).sums(&parameters).unwrap().error(&exact);
                assert!(error < tolerance, "pass of {case}: {error:e}");

                let model = units.to_original(&parameters);
                assert!(doubled_sums(cpu, &data, &units, &model).error(&exact) < 1e-10, "doubled pass of {case}");
                let mut predictions = vec![0.0; rows];
                assert!(scores(cpu, &data.x, &vec![0.0; columns], &parameters[..columns], 0.5, &mut predictions));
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
fn the_reference_gradient_is_the_derivative_of_its_loss() {
    let data = problem::<f64>(50, 4, false, true);
    let units = Survey::new(&data, cpus()[0], Precision::F64).unwrap().statistics.standard_units(Precision::F64);
    let (mut engine, parameters) = (ReferenceEngine::new(&data, &units), synthetic::uniform(2, 5));
    for j in 0..5 {
        let mut loss_at = |step: f64| {
            let mut moved = parameters.clone();
            moved[j] += step;
            engine.sums(&moved).unwrap().loss
        };
        let slope = (loss_at(1e-3) - loss_at(-1e-3)) / 2e-3;
        approx::assert_relative_eq!(engine.sums(&parameters).unwrap().gradient[j], slope, max_relative = 1e-9);
    }
}

#[test]
fn a_comparison_of_sums_notices_a_wrong_entry_and_a_nan() {
    let exact = super::Sums { loss: 1.0, gradient: vec![1.0, 1.0], weight: 2.0 };
    assert_eq!(super::Sums { gradient: vec![1.0, 1.5], ..exact.clone() }.error(&exact), 0.25);
    assert!(super::Sums { gradient: vec![f64::NAN, 1.0], ..exact.clone() }.error(&exact).is_nan());
}
