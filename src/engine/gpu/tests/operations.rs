//! Every operation, for each type and format of X, with checked shaders and with those that a release runs.

use std::sync::Arc;

use approx::assert_relative_eq;
use ndarray::Array1;

use super::{check_task, cpu, loader, open};
use crate::data::{Dataset, ElementType, Precision, Scaling, matrix_of, synthetic};
use crate::engine::cpu::{CpuEngine, Survey};
use crate::engine::gpu::variant::{Kernel, Variant};
use crate::engine::gpu::{Gpu, GpuEngine, operations};
use crate::engine::monitor::Monitor;
use crate::engine::tests::{ELEMENT_TYPES, exact, losses, matrix_of_type, task, trial};
use crate::engine::{Design, Engine, Importance, PassEngine, ReferenceEngine, Sample};
use crate::problem::{Interruption, Loss, Task};

/// Runs `test` on a device with checked shaders, and on one without. Their buffers are small, so that rows take several.
fn on_both_devices(test: impl Fn(&Arc<Gpu>)) {
    for has_checked_shaders in [true, false] {
        let Some(mut gpu) = open() else { return };
        (gpu.has_checked_shaders, gpu.max_shard_bytes) = (has_checked_shaders, 128 << 10);
        test(&Arc::new(gpu));
    }
}

/// Weighted rows, of which every seventh has no weight, with two targets.
fn weighted(element: ElementType, rows: usize, columns: usize, column_major: bool) -> Task<'static> {
    let targets = [1, 2].map(|seed| Array1::from(synthetic::uniform(seed, rows)).into());
    let data = Dataset::of_vectors(matrix_of_type(element, rows, columns, column_major), targets.into()).unwrap();
    task(data.with_weights(Array1::from_shape_fn(rows, |row| (row % 7) as f64)).unwrap(), Loss::Squared)
}

/// An engine on rows that are stored in tiles or, unless `is_tiled`, whole.
fn engine(gpu: &Arc<Gpu>, task: &Task<'_>, is_tiled: bool) -> GpuEngine {
    let mut single = task.clone();
    single.data.y.truncate(1);
    single.units.score_centres.truncate(1);
    let usual = Variant::choose(task.data.columns(), 1, gpu.abilities);
    let variant = if is_tiled { usual } else { Variant { kernel: Kernel::Row, ..usual } };
    check_task(gpu, variant, &single, &synthetic::uniform(4, task.width()), 1e-5)
}

fn assert_near(found: &[f64], exact: &[f64], what: &str) {
    let size = exact.iter().fold(0.0, |most, value| value.abs().max(most));
    assert_eq!(found.len(), exact.len(), "{what}");
    assert!(
        found.iter().zip(exact).all(|(found, exact)| (found - exact).abs() <= 2e-6 * size),
        "{what}: {found:?} is not {exact:?}"
    );
}

#[test]
fn operations_on_chosen_rows_agree_with_the_reference() {
    on_both_devices(|gpu| {
        for (index, element) in ELEMENT_TYPES.into_iter().enumerate() {
            for is_tiled in [true, false] {
                let task = weighted(element, 5001, 37, is_tiled == (index % 2 == 0));
                let (engine, reference) = (engine(gpu, &task, is_tiled), ReferenceEngine::new(&task));
                assert!(engine.pass.inputs.rows.shards.len() > 1);
                let (chosen, case) = (engine.chosen_rows(), format!("{element:?}, tiled {is_tiled}"));
                // Units unlike the task's, and rows in no order.
                let units = Scaling {
                    centres: vec![0.0; 37],
                    scales: task.units.scales.iter().map(|scale| 3.0 * scale).collect(),
                    ..task.units.clone()
                };
                let all = Design::new(&task.data, &units);
                let rows = Vec::from_iter((0..2503).map(|i| i * 1999 % 5001));
                let sample = Sample::of_rows(&task.data, rows.iter().copied());
                gpu.run(&Monitor::default(), |commands| {
                    for count in [1, 9] {
                        let vectors = synthetic::uniform(3, count * 38);
                        let found = operations::scores(chosen, commands, &all, &rows, &vectors)?;
                        assert_near(&found, &reference.scores(&all, &rows, &vectors), &format!("scores of {case}"));
                    }
                    for design in [Design { features: Some(&[0, 4, 36]), ..all }, Design { has_targets: true, ..all }] {
                        let exact = reference.gram(&design, &sample, None, Precision::F64, &Interruption::default())?;
                        let entries = |gram: &crate::data::Symmetric| {
                            Vec::from_iter(
                                (0..gram.size().pow(2)).map(|at| gram.get(at / gram.size(), at % gram.size())),
                            )
                        };
                        assert_near(
                            &entries(&chosen.gram(commands, &design, &sample)?),
                            &entries(&exact),
                            &format!("Gram matrix of {case}"),
                        );
                    }
                    let weights = matrix_of(sample.rows.len(), 3, |i, k| ((i + k) % 5) as f64);
                    let found = chosen.moments(commands, &units, &sample.rows, weights.as_ref())?;
                    for (found, exact) in found.iter().zip(reference.moments(&all, &sample.rows, weights.as_ref())) {
                        assert_near(&found.sums, &exact.sums, &format!("sums of {case}"));
                        assert_near(&found.squares, &exact.squares, &format!("squares of {case}"));
                    }
                    Ok(())
                })
                .unwrap();
            }
        }
    });
}

/// Rounding can move a value that lies at the edge of its quarter of an octave.
fn assert_same_importance(found: &[Importance], exact: &[Importance]) {
    let differences = Vec::from_iter(found.iter().zip(exact).map(|(found, exact)| found.0.abs_diff(exact.0)));
    assert!(found.len() == exact.len() && differences.iter().all(|&difference| difference <= 1));
    assert!(differences.iter().filter(|&&difference| difference > 0).count() <= found.len() / 100);
}

#[test]
fn a_survey_agrees_with_that_of_the_cpu() {
    on_both_devices(|gpu| {
        for (index, element) in ELEMENT_TYPES.into_iter().filter(|&element| element != ElementType::F64).enumerate() {
            let task = weighted(element, 5001, 37, index % 2 == 0);
            let rows = Arc::clone(&engine(gpu, &task, index < 3).pass.inputs.rows);
            let mut on_gpu = |centres: &[f64], scales: &[f64]| {
                Some(rows.survey(&Monitor::default(), cpu().threads, &task.data, (centres, scales)).unwrap())
            };
            let found = Survey::starting_with(&mut on_gpu, &task.data, cpu(), Precision::F32).unwrap();
            let exact = Survey::new(&task.data, cpu(), Precision::F64).unwrap();
            assert_eq!(found.passes, 0);
            assert_near(&found.statistics.means, &exact.statistics.means, "means");
            assert_near(&found.statistics.deviations, &exact.statistics.deviations, "deviations");
            assert_relative_eq!(
                &found.statistics.target_deviations[..],
                &exact.statistics.target_deviations[..],
                max_relative = 1e-12
            );
            assert_same_importance(&found.importance, &exact.importance);
        }
    });
}

#[test]
fn curvatures_and_held_out_losses_agree_with_the_cpu() {
    on_both_devices(|gpu| {
        for case in losses(&[3, 40]).filter(|case| !matches!(case.0, Loss::Tweedie { power: 0.0 | 1.0 | 2.0 })) {
            let (task, parameters) = trial(2501, 21, case, 2.0);
            let mut engine = check_task(gpu, Variant::choose(21, case.1, gpu.abilities), &task, &parameters, 2e-5);
            let mut on_cpu = CpuEngine::new(cpu(), Precision::F64);
            on_cpu.sums(&task, &parameters).unwrap();
            if case.0 != Loss::Squared {
                assert_same_importance(
                    &engine.curvatures_at(&parameters).unwrap().unwrap(),
                    on_cpu.curvatures().unwrap(),
                );
            }

            // In the second model all classes tie.
            let (rows, models) =
                (Vec::from_iter((0..2501).step_by(3)), [parameters.clone(), vec![0.0; parameters.len()]]);
            let mut tested = task.clone();
            tested.data = tested.data.only(&rows).unwrap();
            for (found, model) in engine.held_out(&task, &rows, &models.concat()).unwrap().unwrap().iter().zip(&models)
            {
                let sums = exact(&tested, model);
                assert_relative_eq!(found.loss, sums.loss() / sums.weight, max_relative = 1e-5);
                let mut scores = on_cpu.scores(&Design::new(&task.data, &task.units), &rows, model);
                let hits = rows.iter().zip(scores.chunks_mut(case.1)).map(|(&row, scores)| {
                    task.complete(row, scores);
                    tested.data.weight(row)
                        * f64::from(crate::model::likeliest(scores) as f64 == task.data.y[0].get(row))
                });
                assert_eq!(found.accuracy.is_some(), case.0.classifies());
                found
                    .accuracy
                    .into_iter()
                    .zip([hits.sum::<f64>() / sums.weight])
                    .for_each(|(found, exact)| assert_relative_eq!(found, exact, epsilon = 1e-6));
            }
            assert!(
                engine.sums(&task, &parameters).unwrap().error(&exact(&task, &parameters)) < 2e-5,
                "the weights are back"
            );
        }
    });
}

#[test]
fn every_kernel_reads_every_type_with_and_without_centres() {
    on_both_devices(|gpu| {
        // Each device takes half of the types, because compiling takes most of the time.
        for (index, element) in
            ELEMENT_TYPES.into_iter().enumerate().skip(usize::from(gpu.has_checked_shaders)).step_by(2)
        {
            for (outputs, kernel) in [(1, Some(Kernel::Split)), (3, None), (6, None)] {
                let (mut task, parameters) = trial(1203, 45, (Loss::Squared, outputs), 1.0);
                task.data.x = matrix_of_type(element, 1203, 45, index % 3 == 0);
                let usual = Variant::choose(45, outputs, gpu.abilities);
                for centre in [0.1, 20.0] {
                    task.units.scales.fill(30.0);
                    task.units.centres.fill(30.0 * centre);
                    let engine = check_task(
                        gpu,
                        Variant { kernel: kernel.unwrap_or(usual.kernel), ..usual },
                        &task,
                        &parameters,
                        1e-5,
                    );
                    assert_eq!(engine.pass.inputs.layout.has_centres, centre > 1.0 && element != ElementType::F64);
                    assert_eq!(engine.kernel() == "matrix units", outputs == 6 && gpu.abilities.matrix_side.is_some());
                }
            }
        }
    });
}

#[test]
fn products_keep_their_digits_at_extreme_scales() {
    let Some(gpu) = open().map(Arc::new) else { return };
    let (rows, columns, outputs) = (1500, 40, 12);
    let powers = |k: usize, step: i32| 10_f64.powi((k as i32 % 5 - 2) * step);
    let draws = synthetic::uniform(6, rows * columns);
    let x = ndarray::Array2::from_shape_fn((rows, columns), |(i, j)| (draws[i * columns + j] * powers(j, 5)) as f32);
    let y = (0..outputs).map(|k| (Array1::from(synthetic::uniform(k as u64, rows)) * powers(k, 3)).into()).collect();
    let task = task(Dataset::of_vectors(x.into(), y).unwrap(), Loss::Squared);
    let mut parameters = synthetic::uniform(7, outputs * task.width());
    parameters
        .chunks_mut(task.width())
        .enumerate()
        .for_each(|(k, own)| own.iter_mut().for_each(|entry| *entry *= powers(k, 3) / 1e6));

    let mut engine = loader(&gpu).with_variant(Variant::choose(columns, outputs, gpu.abilities), &task).unwrap();
    assert_eq!(engine.kernel() == "matrix units", gpu.abilities.matrix_side.is_some());
    let (found, exact) = (engine.sums(&task, &parameters).unwrap(), exact(&task, &parameters));
    // The outputs differ by a factor of 1e12, and each must be right by itself.
    for (found, exact) in found.gradient.chunks(task.width()).zip(exact.gradient.chunks(task.width())) {
        assert_near(found, exact, "the gradient of one output");
    }
}
