//! Seeded properties of the fit, the readers and the model loader.

use downslope::io::{ReadOptions, Request, Selection, TrainingData, apply};
use downslope::{Device, Model, Solver, Trainer};
use ndarray::{Array1, Axis, s};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{Folder, PENGUINS, Problem, gpu, normal};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Small problems and ones that are sampled, in both precisions.
fn problems() -> impl Strategy<Value = (usize, usize, bool)> {
    (prop_oneof![30..200_usize, 30_000..60_000_usize], 1..14_usize, any::<bool>())
}

fn build((rows, columns, single): (usize, usize, bool)) -> Problem {
    if single { Problem::new(rows, columns).single() } else { Problem::new(rows, columns) }
}

/// Small changes to a valid file: each replaces a few bytes by others.
fn damage(bytes: impl Strategy<Value = u8>) -> impl Strategy<Value = Vec<(usize, usize, Vec<u8>)>> {
    prop::collection::vec((any::<usize>(), 0..6_usize, prop::collection::vec(bytes, 0..4)), 1..8)
}

fn damaged(original: &[u8], changes: Vec<(usize, usize, Vec<u8>)>) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for (at, length, new) in changes {
        let at = at % (bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + length), new);
    }
    bytes
}

/// Reads, fits and predicts. Each step must work or give an error with a message.
fn survives(content: &[u8], target: &str) -> bool {
    let folder = Folder::new();
    let (paths, options) = ([folder.write("data", content)], ReadOptions::default());
    let outcome = TrainingData::read(&paths, &options, &Selection::target(target)).and_then(|table| {
        let model = Trainer::new().fit(&table.dataset()?)?.model;
        let mut finite = true;
        apply(&model, &paths, &options, &Request::default(), |row| {
            finite &= !row.scores.map(|scores| scores[0]).is_some_and(f64::is_nan);
            Ok(())
        })?;
        Ok(finite)
    });
    outcome.unwrap_or_else(|error| !error.to_string().is_empty())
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

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn damaged_text_never_panics(changes in damage(prop::sample::select(&b",;\t| \"\r\n.-#e019aN\xff\xc3\0"[..])), length in 0..700_usize) {
        prop_assert!(survives(&damaged(&PENGUINS.as_bytes()[..length], changes), "body_mass_g"));
    }

    #[test]
    fn arbitrary_text_never_panics(text in "([xy01 ,;\t\".#]{0,9}(\r|\n|\r\n)){0,9}", target in "y|c1|c2") {
        prop_assert!(survives(text.as_bytes(), &target));
    }

    #[test]
    fn damaged_arrays_never_panic(changes in damage(any::<u8>())) {
        let mut bytes = Vec::new();
        ndarray_npy::WriteNpyExt::write_npy(&normal(1, 5, 3), &mut bytes).unwrap();
        let same_length = changes.into_iter().map(|(at, _, new)| (at, new.len(), new)).collect();
        prop_assert!(survives(&damaged(&bytes, same_length), "c3"));
    }

    #[test]
    fn a_damaged_model_is_refused_or_whole(changes in damage(prop::sample::select(&b"{}[],:\"019e-n "[..]))) {
        let bytes = damaged(include_bytes!("../models/version-1.json"), changes);
        if let Ok(model) = Model::from_json(str::from_utf8(&bytes).unwrap()) {
            prop_assert_eq!(model.coefficients().len(), model.schema().feature_names().len());
            prop_assert_eq!(Model::from_json(&model.to_json()).unwrap(), model);
        }
    }
}
