//! An open device: its caches, and the guard that turns each of its failures into an error.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePipeline};

use super::adapter::{Adapter, handles};
use super::layout::Layout;
use super::shaders::Shader;
use super::variant::{Abilities, Subgroups};
use crate::{Error, Result};

pub(crate) struct Gpu {
    pub adapter: Adapter,
    pub abilities: Abilities,
    /// The size of the largest buffer of rows.
    pub max_shard_bytes: usize,
    pub device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    lost: Arc<AtomicBool>,
    pipelines: Mutex<HashMap<Shader, ComputePipeline>>,
    checked: Mutex<HashMap<Layout, bool>>,
}

pub(super) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::Gpu(cause.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}

pub(crate) fn out_of_memory() -> Error {
    failure("the data does not fit in its memory")
}

pub(crate) fn is_out_of_memory(error: &Error) -> bool {
    error.to_string() == out_of_memory().to_string()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    /// The process's one device on `adapter`. It is opened on first use, and again if it was lost.
    pub fn shared(adapter: &Adapter) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        open.retain(|gpu| !gpu.lost.load(Ordering::Relaxed));
        if let Some(gpu) = open.iter().find(|gpu| gpu.adapter.index == adapter.index) {
            return Ok(Arc::clone(gpu));
        }
        Ok(Arc::clone(open.push_mut(Arc::new(Self::open(adapter)?))))
    }

    pub fn open(adapter: &Adapter) -> Result<Self> {
        let (_, handle) = handles().get(adapter.index).ok_or_else(|| failure("the adapter is gone"))?;
        let (limits, features) = (handle.limits(), handle.features() & wgpu::Features::SUBGROUP);
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits.clone(),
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
            abilities: Abilities { max_threads: 1 << threads.ilog2(), subgroups },
            max_shard_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize,
            device,
            queue,
            lost,
            pipelines: Mutex::default(),
            checked: Mutex::default(),
        })
    }

    /// Runs `work`, which may call wgpu. Whatever goes wrong there comes back as [`Error::Gpu`].
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Validation, Internal, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
        // wgpu panics on some driver errors. After one, the device is never used again.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match (outcome, errors.first()) {
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(out_of_memory()),
            (Ok(result), error) if !self.lost.load(Ordering::Relaxed) => error.map_or(result, |e| Err(failure(e))),
            _ => {
                self.lost.store(true, Ordering::Relaxed);
                Err(failure("the device was lost"))
            }
        }
    }

    pub(super) fn remember_check(&self, layout: Layout, check: impl FnOnce() -> Result<bool>) -> Result<bool> {
        if let Some(&passed) = lock(&self.checked).get(&layout) {
            return Ok(passed);
        }
        let passed = check()?;
        lock(&self.checked).insert(layout, passed);
        Ok(passed)
    }

    pub(super) fn pipeline(&self, shader: Shader) -> ComputePipeline {
        let compile = |shader: &Shader| {
            let source = wgpu::ShaderSource::Wgsl(shader.source.as_str().into());
            // Counters on every loop would keep drivers from unrolling them, and arrays out of registers.
            let checks = match cfg!(debug_assertions) {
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

    pub(super) fn uniform(&self, bytes: usize) -> Buffer {
        self.buffer(bytes, BufferUsages::UNIFORM | BufferUsages::COPY_DST)
    }

    pub(super) fn write<T: bytemuck::Pod>(&self, buffer: &Buffer, values: &[T]) {
        self.queue.write_buffer(buffer, 0, bytemuck::cast_slice(values));
    }

    pub(super) fn encoder(&self) -> CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub(super) fn submit(&self, encoder: CommandEncoder) -> Result<wgpu::SubmissionIndex> {
        self.queue.submit([encoder.finish()]).ok_or_else(|| failure("it refused a batch of commands"))
    }

    /// Waits for `submission`, or for all of them.
    pub(super) fn wait(&self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let wait = wgpu::PollType::Wait { submission_index: submission, timeout: None };
        self.device.poll(wait).map(drop).map_err(failure)
    }

    /// Maps `buffer` once `submission`, the last to use it, is done.
    pub(super) fn map(&self, buffer: &Buffer, mode: wgpu::MapMode, submission: wgpu::SubmissionIndex) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        buffer.map_async(mode, .., move |result| drop(sender.send(result)));
        self.wait(Some(submission))?;
        receiver.recv().map_err(failure)?.map_err(failure)
    }

    /// Runs the commands, and returns what the `sources` then hold, in one round trip.
    pub(super) fn submit_and_read<const N: usize>(
        &self,
        mut encoder: CommandEncoder,
        sources: [&Buffer; N],
    ) -> Result<[Vec<u32>; N]> {
        let bytes = sources.iter().map(|source| source.size() as usize).sum();
        let readback = self.buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let mut end = 0;
        let ranges = sources.map(|source| {
            encoder.copy_buffer_to_buffer(source, 0, &readback, end, source.size());
            end += source.size();
            (end - source.size()) as usize..end as usize
        });
        self.map(&readback, wgpu::MapMode::Read, self.submit(encoder)?)?;
        let mapped = readback.get_mapped_range(..).map_err(failure)?;
        Ok(ranges.map(|range| bytemuck::cast_slice(&mapped[range]).to_vec()))
    }
}

/// A pipeline with its buffers and its grid: one dispatch, ready to be recorded.
pub(super) struct Stage {
    pipeline: ComputePipeline,
    bindings: wgpu::BindGroup,
    groups: [usize; 3],
}

impl Stage {
    pub fn new(gpu: &Gpu, shader: Shader, buffers: &[(u32, &Buffer)], groups: [usize; 3]) -> Self {
        let pipeline = gpu.pipeline(shader);
        let entries: Vec<_> = buffers
            .iter()
            .map(|&(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
            .collect();
        let layout = pipeline.get_bind_group_layout(0);
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
        Self { bindings: gpu.device.create_bind_group(&descriptor), pipeline, groups }
    }

    /// An encoder that holds `stages` in order, `repeats` times over.
    pub fn record<'a>(gpu: &Gpu, stages: impl Iterator<Item = &'a Self> + Clone, repeats: usize) -> CommandEncoder {
        let mut encoder = gpu.encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for stage in std::iter::repeat_n(stages, repeats).flatten() {
            pass.set_pipeline(&stage.pipeline);
            pass.set_bind_group(0, &stage.bindings, &[]);
            pass.dispatch_workgroups(stage.groups[0] as u32, stage.groups[1] as u32, stage.groups[2] as u32);
        }
        drop(pass);
        encoder
    }
}
