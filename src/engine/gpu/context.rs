//! An open device: its caches, and the guard that turns each of its failures into an error.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wgpu::{Buffer, BufferUsages, ComputePipeline};

use super::adapter::{Adapter, AdapterKind, handles};
use super::checks::Check;
use super::commands::Transfers;
use super::fork::drivers_were_inherited;
use super::shaders::Shader;
use super::variant::{Abilities, Subgroups};
use crate::data::free_memory;
use crate::{Error, Result};

/// A GPU that shares the host's memory may take this fraction of what is free. Its driver may not refuse more.
const SHARED_FRACTION: f64 = 0.8;

/// The devices that this process has opened.
static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());

pub(crate) struct Gpu {
    pub adapter: Adapter,
    pub abilities: Abilities,
    /// The size of the largest buffer of rows.
    pub max_shard_bytes: usize,
    /// Whether shaders check their indices and loops. Counters on every loop keep drivers from unrolling them.
    pub(super) has_checked_shaders: bool,
    pub device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    lost: Arc<AtomicBool>,
    pipelines: Mutex<HashMap<Shader, ComputePipeline>>,
    /// The outcome of each check so far.
    pub(super) checked: Mutex<HashMap<Check, std::result::Result<(), String>>>,
    /// Those that are not in use.
    pub(super) transfers: Mutex<Vec<Transfers>>,
    #[cfg(test)]
    pub(super) bytes_written: std::sync::atomic::AtomicUsize,
}

pub(super) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Gpu(cause.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    /// The process's one device on `adapter`. It is opened on first use, and again if it was lost.
    pub fn shared(adapter: &Adapter) -> Result<Arc<Self>> {
        handles().get(adapter.index).ok_or_else(|| failure("the adapter is gone"))?;
        let mut open = lock(&OPEN);
        open.retain(|gpu| !gpu.is_lost());
        if let Some(gpu) = open.iter().find(|gpu| gpu.adapter.index == adapter.index) {
            return Ok(Arc::clone(gpu));
        }
        Ok(Arc::clone(open.push_mut(Arc::new(Self::open(adapter)?))))
    }

    /// The devices that are open already. This loads no driver.
    pub fn already_open() -> Vec<Arc<Self>> {
        // After a fork, another thread of the parent may hold the lock for ever.
        let open = OPEN.try_lock().map(|open| open.clone()).unwrap_or_default();
        open.into_iter().filter(|gpu| !drivers_were_inherited() && !gpu.is_lost()).collect()
    }

    pub fn open(adapter: &Adapter) -> Result<Self> {
        let (_, handle) = handles().get(adapter.index).ok_or_else(|| failure("the adapter is gone"))?;
        // wgpu panics if a driver refuses a feature that it has listed.
        let with_units =
            |side| catch_unwind(AssertUnwindSafe(|| Self::open_with(adapter, handle, Some(side)))).ok()?.ok();
        matrix_side(handle).and_then(with_units).map_or_else(|| Self::open_with(adapter, handle, None), Ok)
    }

    fn open_with(adapter: &Adapter, handle: &wgpu::Adapter, matrix_side: Option<usize>) -> Result<Self> {
        let limits = handle.limits();
        let features =
            if matrix_side.is_some() { MATRIX_FEATURES } else { handle.features() & wgpu::Features::SUBGROUP };
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits.clone(),
            // SAFETY: the only such feature is that of matrix units, whose kernels are checked before they are trusted.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(handle.request_device(&descriptor)).map_err(failure)?;
        let lost = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&lost);
        device.set_device_lost_callback(move |_, _| flag.store(true, Ordering::Relaxed));

        let threads = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        // A kernel uses up to 32 bytes of workgroup memory a thread.
        let threads = threads.min(limits.max_compute_workgroup_storage_size / 32).min(1024);
        let subgroups = match (handle.get_info().subgroup_min_size, handle.get_info().subgroup_max_size) {
            (least, _) if features.is_empty() || least < 4 => Subgroups::Unused,
            (least, most) if least == most => Subgroups::Of(least as usize),
            _ => Subgroups::OfAnySize,
        };
        Ok(Self {
            adapter: adapter.clone(),
            abilities: Abilities {
                max_threads: 1 << threads.ilog2(),
                workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
                subgroups,
                matrix_side,
            },
            has_checked_shaders: cfg!(debug_assertions),
            max_shard_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize,
            device,
            queue,
            lost,
            pipelines: Mutex::default(),
            checked: Mutex::default(),
            transfers: Mutex::default(),
            #[cfg(test)]
            bytes_written: 0.into(),
        })
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    /// Marks the device as one that is never used again, and returns the error for this `cause`.
    pub(super) fn give_up(&self, cause: impl std::fmt::Display) -> Error {
        self.lost.store(true, Ordering::Relaxed);
        failure(cause)
    }

    /// Whether it has compiled the kernels of a pass over so many `columns` and `outputs`.
    pub fn has_kernels_for(&self, columns: usize, outputs: usize) -> bool {
        let is_such = |check: &Check| matches!(check, Check::Pass(layout) if (layout.format.columns, layout.outputs) == (columns, outputs));
        lock(&self.checked).keys().any(is_such)
    }

    /// The memory that new buffers may take, if the user allows so many `bytes`.
    pub(super) fn room(&self, bytes: usize) -> Result<usize> {
        // What an earlier try allocated is freed once the device has caught up.
        self.guard(|| self.device.poll(wgpu::PollType::Poll).map_err(failure))?;
        let free = (self.adapter.kind != AdapterKind::Discrete).then(free_memory).flatten();
        Ok(free.map_or(bytes, |free| bytes.min((SHARED_FRACTION * free as f64) as usize)))
    }

    /// Runs `work`, which may call wgpu. Whatever goes wrong there comes back as an error.
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
        // wgpu panics on some driver errors. After one, the device is never used again.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match (outcome, errors.first()) {
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(Error::GpuOutOfMemory),
            (Ok(result), error) if !self.is_lost() => error.map_or(result, |error| Err(failure(error))),
            (Ok(Err(error @ Error::Gpu(_))), None) => Err(error),
            _ => Err(self.give_up("the device was lost")),
        }
    }

    pub(super) fn pipeline(&self, shader: Shader) -> ComputePipeline {
        let compile = |shader: &Shader| {
            let source = wgpu::ShaderSource::Wgsl(shader.source.as_str().into());
            let checks = match self.has_checked_shaders {
                true => wgpu::ShaderRuntimeChecks::checked(),
                false => wgpu::ShaderRuntimeChecks::unchecked(),
            };
            let descriptor = wgpu::ShaderModuleDescriptor { label: Some(shader.name), source };
            // SAFETY: the source is our own. Its loops have fixed bounds, and its indices stay inside
            // buffers that are sized from the same `Layout` as its constants.
            let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(shader.name),
                layout: None,
                module: &module,
                entry_point: Some(shader.entry_point),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        };
        lock(&self.pipelines).entry(shader).or_insert_with_key(compile).clone()
    }

    pub(super) fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        let descriptor = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.device.create_buffer(&descriptor)
    }

    /// A buffer that shaders and the host can both read and write.
    pub(super) fn storage(&self, bytes: usize) -> Buffer {
        self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::COPY_SRC)
    }

    /// A uniform buffer for one `T`.
    pub(super) fn uniform<T>(&self) -> Buffer {
        self.buffer(size_of::<T>().next_multiple_of(16), BufferUsages::UNIFORM | BufferUsages::COPY_DST)
    }
}

const MATRIX_FEATURES: wgpu::Features =
    wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(wgpu::Features::SHADER_F16).union(wgpu::Features::SUBGROUP);

/// The side of the largest square tiles of `f16` that the matrix units of `adapter` multiply into `f32`, if it has any.
fn matrix_side(adapter: &wgpu::Adapter) -> Option<usize> {
    use wgpu::CooperativeScalarType::{F16, F32};
    // Lavapipe with subgroups of 4 lists its shapes, and then refuses the feature.
    let has_room =
        adapter.limits().max_compute_workgroup_storage_size >= 32 << 10 && adapter.get_info().subgroup_max_size >= 8;
    let shapes = adapter.cooperative_matrix_properties().into_iter();
    let square =
        shapes.filter(|own| (own.n_size, own.k_size, own.ab_type, own.cr_type) == (own.m_size, own.m_size, F16, F32));
    let sides = square.map(|own| own.m_size as usize).filter(|side| [8, 16].contains(side));
    sides.max().filter(|_| has_room && adapter.features().contains(MATRIX_FEATURES))
}
