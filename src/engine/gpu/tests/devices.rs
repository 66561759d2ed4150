//! Several devices, their memory, and their failures.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ndarray::Array1;

use super::{check, cpu, loader, open};
use crate::data::{Dataset, Precision, synthetic};
use crate::engine::gpu::checks::first_sound;
use crate::engine::gpu::commands::Stage;
use crate::engine::gpu::shaders::Shader;
use crate::engine::gpu::{DeviceCopy, Gpu, Loader, Variant};
use crate::engine::monitor::Monitor;
use crate::engine::tests::{problem, trial};
use crate::engine::{DeviceKind, Resident};
use crate::problem::Interruption;
use crate::{Device, Error, Loss, Solver, Trainer};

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
    let allocated = || {
        // The mapped buffers are the host's memory.
        gpu.transfers.lock().unwrap().clear();
        gpu.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        gpu.device.generate_allocator_report().map(|report| report.total_allocated_bytes as usize)
    };
    for (columns, outputs, is_sparse) in
        [(5, 1, false), (5000, 1, false), (40, 70, false), (90, 1, true), (90, 20, true)]
    {
        let (task, _) = trial(4_000_000 / columns, columns, (Loss::Squared, outputs), 1.0);
        let task = if is_sparse { task.thinned().unwrap() } else { task };
        let loader = Loader { bytes: 8 << 20, ..loader(&gpu) };
        let load = || loader.engine(loader.upload_for(&task, 0..task.data.rows()).unwrap().unwrap(), &task).unwrap();
        drop(load());
        let Some(before) = allocated() else { return eprintln!("skipped: this backend does not report its memory") };
        let _engine = load();
        let taken = allocated().unwrap() - before;
        assert!((5 << 20..=8 << 20).contains(&taken), "{columns} x {outputs}: {taken}");
    }
}

#[test]
fn a_lost_device_is_an_error_unless_the_cpu_may_finish() {
    let data = synthetic::regression::<f32>(40_000, 9, 1, cpu().threads);
    for solver in [Solver::Gd, Solver::Auto] {
        for may_fall_back in [true, false] {
            let Some(gpu) = open().map(Arc::new) else { return };
            // Least squares would be done after one pass.
            let trainer = Trainer::new().solver(solver).loss(Loss::Huber { delta: 0.3 }).precision(Precision::F64);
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
    assert!(matches!(gpu.guard(|| Ok(gpu.storage(1 << 46))), Err(Error::Gpu(_) | Error::GpuOutOfMemory)));
    check(&gpu, Variant::choose(3, 1, gpu.abilities), &problem::<f32>(100, 3, false, false));
}

#[test]
fn a_kernel_that_does_not_compile_gives_way_to_the_next() {
    let Some(gpu) = open().map(Arc::new) else { return };
    let compiles = |is_valid: bool| {
        let shader =
            Shader { source: Shader::receipt().source + if is_valid { "" } else { "nonsense" }, ..Shader::receipt() };
        gpu.run(&Monitor::default(), |commands| {
            commands.dispatch([&Stage::new(&gpu, shader, &[(0, &gpu.storage(4))], [1; 3])])
        })
    };
    assert!(first_sound([false, true], compiles).unwrap() && !gpu.is_lost());
}

#[test]
fn a_compute_pass_that_never_ran_is_noticed() {
    let Some(gpu) = open().map(Arc::new) else { return };
    let outcome = gpu.run(&Monitor::default(), |commands| {
        commands.dispatch([&Stage::new(&gpu, Shader::receipt(), &[(0, &gpu.storage(4))], [1; 3])])?;
        commands.drop_the_pass_in_progress();
        commands.read([])
    });
    assert!(outcome.unwrap_err().to_string().contains("dropped"));
}

#[test]
fn long_work_is_cut_into_submits_between_which_it_can_be_interrupted() {
    let Some(gpu) = open().map(Arc::new) else { return };
    let (monitor, count) = (Monitor::default(), gpu.storage(4));
    let long = Stage::new(&gpu, Shader::receipt(), &[(0, &count)], [1; 3]).costing(1 << 40, 0.0);
    monitor.watch(&Interruption(Some(Arc::new(|| true))));
    assert!(matches!(gpu.run(&monitor, |commands| commands.dispatch([&long; 100])), Err(Error::Interrupted)));
    let [count] = gpu.run(&Monitor::default(), |commands| commands.read([&count])).unwrap();
    assert!((1..10).contains(&count[0].to_bits()));
}

#[test]
fn rows_that_the_gpu_holds_are_never_sent_again() {
    // Every fit goes through the shared device, so only a process of its own can count what this test sends.
    if std::env::var_os("DOWNSLOPE_TEST_ALONE").is_none() {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        let output = test.arg("rows_that_the_gpu_holds_are_never").env("DOWNSLOPE_TEST_ALONE", "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && said.contains("1 passed"), "{said}");
    }
    let Some(_) = open() else { return };
    let data = synthetic::regression::<f32>(60_000, 128, 1, cpu().threads);
    let x = crate::DeviceMatrix::new(data.x.view(), Device::Gpu).unwrap();
    let gpu = Arc::clone(DeviceCopy::of(&x.view()).unwrap().rows.gpu());
    assert!(gpu.bytes_written.swap(0, Ordering::Relaxed) >= data.x.bytes());

    let rows = Vec::from_iter((0..data.rows()).rev().filter(|row| row % 5 > 0));
    let labels = Array1::from_iter(rows.iter().map(|&row| f32::from(data.y[0].get(row) > 1.5)));
    let fit =
        Trainer::new().loss(Loss::Logistic).fit(&Dataset::new(x.select(&rows).unwrap(), labels).unwrap()).unwrap();
    fit.model.predict(&x).unwrap();
    assert!(fit.report.converged && fit.report.gpu_passes == fit.report.passes, "{}", fit.report);
    assert!(gpu.bytes_written.load(Ordering::Relaxed) < data.x.bytes() / 8);
}
