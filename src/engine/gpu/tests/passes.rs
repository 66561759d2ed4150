//! Passes, with each kernel.

use std::sync::Arc;

use super::{check, check_task, cpu, open};
use crate::Loss;
use crate::data::{ElementType, synthetic};
use crate::engine::gpu::format::Format;
use crate::engine::gpu::variant::{Kernel, Subgroups, Variant};
use crate::engine::gpu::{Gpu, adapters};
use crate::engine::tests::{losses, problem, trial};

#[test]
fn every_loss_agrees_with_the_reference_at_ordinary_and_extreme_scores() {
    let Some(gpu) = open().map(Arc::new) else { return };
    for case in losses(&[2, 4, 5, 9, 17, 65, 1000]) {
        for (rows, columns, spread) in [(1, 3, 1.0), (1100, 3, 12.0), (263, 70, 1.0)] {
            let (task, parameters) = trial(rows, columns, case, spread);
            check_task(&gpu, Variant::choose(columns, case.1, gpu.abilities), &task, &parameters, 1e-5 * spread);
        }
    }
    for (columns, case) in [(5000, (Loss::Poisson, 1)), (20_000, (Loss::Logistic, 1)), (3001, (Loss::Multinomial, 3))] {
        let (task, parameters) = trial(41, columns, case, 1.0);
        check_task(&gpu, Variant::choose(columns, case.1, gpu.abilities), &task, &parameters, 1e-5);
    }
}

#[test]
fn sparse_rows_and_columns_of_any_length_over_several_buffers() {
    let Some(mut gpu) = open() else { return };
    gpu.max_shard_bytes = 1 << 20;
    let gpu = Arc::new(gpu);
    for (rows, columns, case) in [
        (1, 1, (Loss::Squared, 1)),
        (70_001, 4, (Loss::Poisson, 1)),
        (150, 5000, (Loss::Logistic, 1)),
        (4001, 100, (Loss::Multinomial, 5)),
    ] {
        let (task, parameters) = trial(rows, columns, case, 1.0);
        let engine = check_task(&gpu, Variant::sparse(gpu.abilities), &task.thinned().unwrap(), &parameters, 1e-5);
        assert_eq!(engine.pass.inputs.rows.shards.len() > 1, rows > 1);
    }
}

/// Checks one row, a tile less one, and enough tiles that workgroups loop and the last is partial.
fn check_heights(gpu: &Arc<Gpu>, variant: Variant, columns: usize) {
    let (weighted, variant) = (columns % 2 == 1, Variant { groups: 3, ..variant });
    let tile = if let Kernel::Tile { lanes } = variant.kernel { 4 * variant.threads / lanes } else { 1 };
    for rows in [1, (tile - 1).max(2), tile, (7 * tile).max(69) + 1] {
        check(gpu, variant, &problem::<f32>(rows, columns, rows % 2 == 0, weighted));
    }
}

#[test]
fn the_chosen_kernel_is_right_on_both_sides_of_each_change_of_kernel() {
    let Some(gpu) = open().map(Arc::new) else { return };
    let choose = |columns| Variant::choose(columns, 1, gpu.abilities);
    let edges = (1..100_000).filter(|&columns| choose(columns) != choose(columns + 1));
    for columns in edges.flat_map(|columns| [columns, columns + 1]).chain([1, 2, 3, 5, 100_000]) {
        check_heights(&gpu, choose(columns), columns);
    }
}

fn check_lane_counts(gpu: &Arc<Gpu>, subgroups: Subgroups) {
    let variant = |kernel, threads| Variant { kernel, threads, subgroups, groups: 1 };
    for lanes in [2, 4, 8, 16, 32, 64].into_iter().filter(|_| subgroups == Subgroups::Unused) {
        for columns in [2 * lanes - 1, 2 * lanes] {
            check_heights(gpu, variant(Kernel::Tile { lanes }, 64), columns);
        }
    }
    for columns in [255, 256, 257, 1026] {
        check_heights(gpu, variant(Kernel::Row, 64), columns);
        check_heights(gpu, variant(Kernel::Split, 64), columns);
    }
    check_heights(gpu, variant(Kernel::Row, gpu.abilities.max_threads), 4099);
}

#[test]
fn lanes_add_up_without_subgroups() {
    let Some(gpu) = open().map(Arc::new) else { return };
    check_lane_counts(&gpu, Subgroups::Unused);
}

#[test]
fn lanes_add_up_with_subgroups() {
    let Some(gpu) = open().map(Arc::new) else { return };
    if let Ok(bits) = std::env::var("LP_NATIVE_VECTOR_WIDTH") {
        assert_eq!(gpu.abilities.subgroups, Subgroups::Of(bits.parse::<usize>().unwrap() / 32));
    }
    if gpu.abilities.subgroups != Subgroups::Unused {
        check_lane_counts(&gpu, gpu.abilities.subgroups);
        check_lane_counts(&gpu, Subgroups::OfAnySize);
    }
}

/// Lavapipe reads its subgroup size from the environment as it loads, so each needs a process.
#[test]
fn lanes_add_up_at_subgroup_sizes_4_8_and_16() {
    let lavapipe = adapters().into_iter().take(1).filter(|adapter| adapter.name.starts_with("llvmpipe"));
    if lavapipe.count() == 0 {
        return eprintln!("skipped: only lavapipe can change its subgroup size");
    }
    for bits in ["128", "256", "512"] {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        test.arg("lanes_add_up_with_subgroups").env_remove("DOWNSLOPE_REQUIRE_MATRIX_UNITS");
        let output = test.env("LP_NATIVE_VECTOR_WIDTH", bits).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains("1 passed"), "{bits} bits: {said}");
    }
}

#[test]
fn rows_are_split_over_buffers_and_staging_pieces() {
    let Some(mut gpu) = open() else { return };
    let whole = gpu.max_shard_bytes;
    for (columns, kernel) in [(7, Kernel::Tile { lanes: 1 }), (300, Kernel::Row), (300, Kernel::Split)] {
        let variant = Variant { kernel, ..Variant::choose(columns, 1, gpu.abilities) };
        let format = Format::new(ElementType::F32, columns, variant);
        let full = 5 * format.row_multiple();
        gpu.max_shard_bytes = format.bytes(full);
        let shared = Arc::new(gpu);
        for (rows, shards) in [(full, 1), (full + 1, 2), (3 * full - 1, 3)] {
            assert_eq!(
                check(&shared, variant, &problem::<f64>(rows, columns, false, false)).pass.inputs.rows.shards.len(),
                shards
            );
        }
        gpu = Arc::into_inner(shared).unwrap();
    }
    // More than the mapped buffers hold, and more tiles than one workgroup may take.
    gpu.max_shard_bytes = whole;
    let (gpu, data) = (Arc::new(gpu), problem::<f32>(3_500_001, 4, false, false));
    check(&gpu, Variant { groups: 1, ..Variant::choose(4, 1, gpu.abilities) }, &data);
}

#[test]
#[ignore = "takes 3 GB of memory"]
fn a_matrix_of_600_megabytes() {
    let Some(gpu) = open().map(Arc::new) else { return };
    for columns in [7, 301, 10_001] {
        let data = synthetic::regression::<f32>(150_000_000 / columns + 1, columns, 1, cpu().threads);
        check(&gpu, Variant::choose(columns, 1, gpu.abilities), &data);
    }
}
