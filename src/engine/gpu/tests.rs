//! The shaders against the reference at the edges of their shapes, and failures of the device.

#[path = "../../../tests/integration/adapter.rs"]
mod adapter;

use std::ops::ControlFlow;
use std::sync::Arc;

use super::shaders::{Control, Plan, Shader, ShardHeader, Variable};
use super::variant::{Kernel, Subgroups};
use super::{Gpu, GpuEngine, Layout, Variant, adapters};
use crate::data::{Dataset, Precision, synthetic};
use crate::engine::cpu::Cpu;
use crate::engine::tests::{exact, losses, problem, task, trial};
use crate::engine::{DeviceKind, PassEngine, Resident};
use crate::problem::Task;
use crate::{Device, Error, Loss, Solver, Trainer};

/// A device of the test's own, which it may change or destroy.
fn open() -> Option<Gpu> {
    adapter::first_or_skip(adapters()).map(|adapter| Gpu::open(&adapter).unwrap())
}

fn cpu() -> Cpu {
    Cpu::new(None).unwrap()
}

fn squared(variant: Variant, columns: usize) -> Layout {
    Layout { variant, columns, outputs: 1, loss: "squared", softmax: false }
}

fn check(gpu: &Arc<Gpu>, variant: Variant, data: &Dataset<'_>) -> GpuEngine {
    check_task(gpu, variant, &task(data.view(), Loss::Squared), &synthetic::uniform(4, data.columns() + 1), 1e-5)
}

fn check_task(gpu: &Arc<Gpu>, variant: Variant, task: &Task<'_>, parameters: &[f64], tolerance: f64) -> GpuEngine {
    let case =
        format!("{variant}, {}, on {} x {} x {}", task.loss, task.data.rows(), task.data.columns(), task.outputs());
    let mut engine = GpuEngine::with_variant(gpu, variant, task, cpu()).expect(&case);
    let sums = engine.sums(task, parameters).expect(&case);
    let error = sums.error(&exact(task, parameters));
    assert!(error < tolerance, "{case}: {error:e}");
    assert_eq!(engine.sums(task, parameters).unwrap(), sums, "{case} does not repeat");
    engine
}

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
        (3001, 100, (Loss::Multinomial, 5)),
    ] {
        let (task, parameters) = trial(rows, columns, case, 1.0);
        let engine = check_task(&gpu, Variant::sparse(gpu.abilities), &task.thinned().unwrap(), &parameters, 1e-5);
        assert_eq!(engine.pass.shards.len() > 1, rows > 1);
    }
}

/// Checks one row, a tile less one, and enough tiles that workgroups loop and the last is partial.
fn check_heights(gpu: &Arc<Gpu>, variant: Variant, columns: usize) {
    let (weighted, variant) = (columns % 2 == 1, Variant { groups: 3, ..variant });
    let tile = squared(variant, columns).tile_rows();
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
        let output = test.arg("lanes_add_up_with_subgroups").env("LP_NATIVE_VECTOR_WIDTH", bits).output().unwrap();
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
        let layout = squared(variant, columns);
        gpu.max_shard_bytes = 4 * 5 * layout.tile_floats();
        let (shared, full) = (Arc::new(gpu), 5 * layout.tile_rows());
        for (rows, shards) in [(full, 1), (full + 1, 2), (3 * full - 1, 3)] {
            assert_eq!(check(&shared, variant, &problem::<f64>(rows, columns, false, false)).pass.shards.len(), shards);
        }
        gpu = Arc::into_inner(shared).unwrap();
    }
    // More than the ring holds, and more tiles than one workgroup may take.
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

#[test]
fn two_devices_and_the_cpu_share_the_rows() {
    let Some(gpus) = [open(), open()].into_iter().map(|gpu| gpu.map(Arc::new)).collect::<Option<Vec<_>>>() else {
        return;
    };
    for case in [(Loss::Squared, 1), (Loss::Logistic, 1), (Loss::Multinomial, 3), (Loss::Multinomial, 11)] {
        for (is_sparse, bytes, shares) in
            [(false, usize::MAX, 2), (false, 300_000, 3), (true, usize::MAX, 2), (true, 300_000, 3)]
        {
            let (whole, _) = trial(20_001, 9, case, 1.0);
            let whole = if is_sparse { whole.thinned().unwrap() } else { whole };
            // The first device gets no row that has weight.
            let data = whole.data.only(&Vec::from_iter(10_001..20_001)).unwrap();
            let trainer = Trainer::new().loss(case.0).l2(1e-3).precision(Precision::F64).device(Device::Cpu);
            let mut loaded = trainer.load(&data).unwrap();
            loaded.resident = loaded.resident.moved_to(Ok(gpus.clone()), bytes, false).unwrap();
            let report = trainer.fit_loaded(&mut loaded, |_| ControlFlow::Continue(())).unwrap().report;
            let rows = Vec::from_iter(report.device.split.iter().map(|share| share.rows));
            assert!(report.converged && report.gpu_passes > 0 && rows.len() == shares, "{report}");
            assert_eq!(rows.iter().sum::<usize>(), 20_001);
            approx::assert_relative_eq!(
                report.objective,
                trainer.fit(&data).unwrap().report.objective,
                max_relative = 1e-13
            );
        }
    }
    let one_row = problem::<f32>(1, 3, false, false);
    let resident = Resident::on_cpu(one_row.view(), Loss::Squared, cpu(), Precision::F32).unwrap();
    assert_eq!(resident.moved_to(Ok(gpus), usize::MAX, false).unwrap().placement.split, []);
}

#[test]
fn an_engine_stays_within_the_memory_that_it_is_given() {
    let Some(gpu) = open().map(Arc::new) else { return };
    let allocated = || gpu.device.generate_allocator_report().map(|report| report.total_allocated_bytes as usize);
    for (columns, outputs, is_sparse) in
        [(5, 1, false), (5000, 1, false), (40, 70, false), (90, 1, true), (90, 20, true)]
    {
        let (task, _) = trial(4_000_000 / columns, columns, (Loss::Squared, outputs), 1.0);
        let task = if is_sparse { task.thinned().unwrap() } else { task };
        GpuEngine::prepare(&gpu, &task, cpu()).and_then(|_| gpu.wait(None)).unwrap();
        let Some(before) = allocated() else { return eprintln!("skipped: this backend does not report its memory") };
        let loaded = GpuEngine::within(&gpu, &task, 0..task.data.rows(), 8 << 20, cpu()).unwrap();
        gpu.wait(None).unwrap();
        let taken = allocated().unwrap() - before;
        assert!(loaded.is_some() && (5 << 20..=8 << 20).contains(&taken), "{columns} x {outputs}: {taken}");
    }
}

#[test]
fn a_lost_device_is_an_error_unless_the_cpu_may_finish() {
    let data = synthetic::regression::<f32>(40_000, 9, 1, cpu().threads);
    for solver in [Solver::Gd, Solver::Auto] {
        for may_fall_back in [true, false] {
            let Some(gpu) = open().map(Arc::new) else { return };
            let trainer = Trainer::new().solver(solver);
            let mut loaded = trainer.load(&data).unwrap();
            loaded.resident = loaded.resident.moved_to(Ok(vec![Arc::clone(&gpu)]), usize::MAX, may_fall_back).unwrap();
            let outcome = trainer.fit_loaded(&mut loaded, |iteration| {
                if iteration.index == usize::from(solver == Solver::Gd) {
                    gpu.device.destroy();
                }
                ControlFlow::Continue(())
            });
            if !may_fall_back {
                assert!(matches!(outcome, Err(Error::Gpu(_))), "{outcome:?}");
                continue;
            }
            let (fit, expected) = (outcome.unwrap(), trainer.device(Device::Cpu).fit(&data).unwrap());
            assert!(fit.report.converged && fit.report.gpu_passes > 0);
            assert_eq!(fit.report.device.kind, DeviceKind::Cpu);
            assert!(fit.report.device.reason.contains("the GPU failed"), "{}", fit.report.device.reason);
            approx::assert_abs_diff_eq!(fit.model.coefficients(), expected.model.coefficients(), epsilon = 1e-5);
        }
    }
}

#[test]
fn a_device_lost_before_the_upload_is_an_error_unless_the_cpu_may_take_over() {
    let Some(gpu) = open().map(Arc::new) else { return };
    gpu.device.destroy();
    let data = problem::<f32>(100, 3, false, false);
    let moved = |may_fall_back| {
        Resident::on_cpu(data.view(), Loss::Squared, cpu(), Precision::F32)?.moved_to(
            Ok(vec![Arc::clone(&gpu)]),
            usize::MAX,
            may_fall_back,
        )
    };
    assert!(matches!(moved(false), Err(Error::Gpu(_))));
    assert_eq!(moved(true).unwrap().placement.kind, DeviceKind::Cpu);
}

#[test]
fn a_device_lost_during_the_upload_is_an_error_unless_the_cpu_may_take_over() {
    /// X is allocated before its first piece is sent, so this ends the device after that one.
    fn destroy_once_x_is_there(gpu: Arc<Gpu>) {
        gpu.queue.clone().on_submitted_work_done(move || match gpu.device.generate_allocator_report() {
            Some(report) if report.total_allocated_bytes < 80_000_000 => destroy_once_x_is_there(gpu),
            _ => gpu.device.destroy(),
        });
    }
    let (data, trainer) =
        (synthetic::regression::<f32>(1_000_000, 20, 1, cpu().threads), Trainer::new().device(Device::Cpu));
    for may_fall_back in [true, false] {
        let Some(gpu) = open().map(Arc::new) else { return };
        let mut loaded = trainer.load(&data).unwrap();
        destroy_once_x_is_there(Arc::clone(&gpu));
        match loaded.resident.moved_to(Ok(vec![gpu]), usize::MAX, may_fall_back) {
            Ok(resident) => loaded.resident = resident,
            Err(error) => {
                assert!(matches!(error, Error::Gpu(_)) && !may_fall_back);
                continue;
            }
        }
        let report = trainer.fit_loaded(&mut loaded, |_| ControlFlow::Continue(())).unwrap().report;
        assert!(may_fall_back && report.device.reason.contains("the GPU failed"), "{report}");
        approx::assert_relative_eq!(
            report.objective,
            trainer.fit(&data).unwrap().report.objective,
            max_relative = 1e-6
        );
    }
}

#[test]
fn a_refused_allocation_is_an_error_and_the_device_goes_on_working() {
    let Some(gpu) = open().map(Arc::new) else { return };
    assert!(matches!(gpu.guard(|| Ok(gpu.storage(1 << 46))), Err(Error::Gpu(_))));
    check(&gpu, Variant::choose(3, 1, gpu.abilities), &problem::<f32>(100, 3, false, false));
}

fn validated(shader: &Shader) -> (naga::Module, naga::valid::ModuleInfo) {
    let module = naga::front::wgsl::parse_str(&shader.source).unwrap();
    let mut validator =
        naga::valid::Validator::new(naga::valid::ValidationFlags::all(), naga::valid::Capabilities::SUBGROUP);
    let info = validator.validate(&module).unwrap();
    (module, info)
}

/// Translates the entry point of `shader` for Vulkan, Metal and DirectX.
fn translate(shader: &Shader) {
    use naga::back::{hlsl, msl, spv};
    let (module, info) = validated(shader);
    let (shader_stage, entry_point) = (naga::ShaderStage::Compute, shader.entry_point.to_owned());
    let words = spv::write_vec(
        &module,
        &info,
        &spv::Options::default(),
        Some(&spv::PipelineOptions { shader_stage, entry_point }),
    );
    assert!(words.unwrap().len() > 50);

    let for_metal = msl::Options { lang_version: (2, 4), ..Default::default() };
    let (metal, named) = msl::write_string(&module, &info, &for_metal, &Default::default()).unwrap();
    assert!(metal.contains("kernel void") && named.entry_point_names.iter().all(Result::is_ok));

    let (mut text, for_directx) =
        (String::new(), hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() });
    let named = hlsl::Writer::new(&mut text, &for_directx, &Default::default()).write(&module, &info, None).unwrap();
    assert!(text.contains("numthreads") && named.entry_point_names.iter().all(Result::is_ok));
}

#[test]
fn every_shader_translates_to_spirv_msl_and_hlsl() {
    let mut shaders = vec![
        Shader::reduce(256),
        Shader::update(64),
        Shader::stop(1024),
        Shader::read(256, 4),
        Shader::sparse_product(256, 1792),
    ];
    for subgroups in [Subgroups::Unused, Subgroups::OfAnySize, Subgroups::Of(32)] {
        let abilities = super::variant::Abilities { max_threads: 1024, subgroups };
        let mut layouts = Vec::new();
        for columns in [1, 33, 1000, 16_384, 100_000] {
            layouts.extend(Variant::all(columns, abilities).into_iter().map(|variant| squared(variant, columns)));
        }
        for (loss, outputs) in losses(&[3, 7, 70]) {
            for variant in [Variant::choose(33, outputs, abilities), Variant::sparse(abilities)] {
                layouts.push(Layout {
                    variant,
                    columns: 33,
                    outputs,
                    loss: loss.name(),
                    softmax: loss == Loss::Multinomial,
                });
            }
        }
        for layout in layouts {
            shaders.push(Shader::gradient(layout));
            match layout.variant.kernel {
                Kernel::Split | Kernel::Sparse => shaders.push(Shader::residuals(layout)),
                Kernel::Matrix { .. } => shaders.extend([Shader::scores(layout), Shader::normalise(layout)]),
                Kernel::Tile { .. } | Kernel::Row => {}
            }
        }
    }
    std::collections::HashSet::<&Shader>::from_iter(&shaders).into_iter().for_each(translate);
}

#[test]
fn the_host_lays_structs_out_as_the_shaders_do() {
    let variant = Variant { kernel: Kernel::Row, threads: 64, subgroups: Subgroups::Unused, groups: 1 };
    let modules = [Shader::stop(64), Shader::gradient(squared(variant, 1))].map(|shader| validated(&shader).0);
    // Every field takes four bytes, so equal names in equal order are equal layouts.
    let check = |name: &str, host: &dyn std::fmt::Debug, size: usize| {
        let types = modules.iter().flat_map(|module| module.types.iter());
        let found = types.map(|(_, found)| found).find(|found| found.name.as_deref() == Some(name)).unwrap();
        let naga::TypeInner::Struct { members, span } = &found.inner else { panic!("{name} is no struct") };
        let printed = format!("{host:#?}");
        let fields: Vec<&str> = printed.lines().filter_map(|line| Some(line.trim().split_once(':')?.0)).collect();
        assert_eq!(members.iter().map(|member| member.name.as_deref().unwrap()).collect::<Vec<_>>(), fields);
        assert_eq!((*span as usize, 4 * fields.len()), (size, size));
    };
    check("Control", &Control::default(), size_of::<Control>());
    check("Plan", &Plan::default(), size_of::<Plan>());
    check("Variable", &Variable::default(), size_of::<Variable>());
    check("Shard", &ShardHeader::default(), size_of::<ShardHeader>());
}
