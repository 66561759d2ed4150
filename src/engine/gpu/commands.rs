//! Recording work for a GPU: writes, dispatches and reads, in submits of bounded length.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use wgpu::util::StagingBelt;
use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePipeline, SubmissionIndex, WriteOnly};

use super::AdapterKind;
use super::context::{Gpu, failure, lock};
use super::shaders::Shader;
use crate::Result;
use crate::engine::monitor::Monitor;

/// The most that is written in one submit. Larger pieces mean fewer submits, and more memory to pin before the first.
pub(super) const PIECE_BYTES: usize = 16 << 20;
/// The room beside a piece, for the small writes that go with it.
const SPARE_BYTES: usize = 4 << 10;
/// The host fills one piece while this many are on their way.
const IN_FLIGHT: usize = 2;
/// A submit holds about this many seconds of work for a slow GPU, which reads and computes at the rates
/// below. Display drivers reset a device that takes two seconds.
const SUBMIT_SECONDS: f64 = 0.1;
const SLOW_BYTES_PER_SECOND: f64 = 50e9;
const SLOW_FLOPS: f64 = 300e9;
/// How often a wait looks for an interruption, and how long it takes before hardware counts as hung.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const HUNG: Duration = Duration::from_secs(120);

/// A pipeline with its buffers and its grid: one dispatch, ready to be recorded.
#[derive(Clone)]
pub(super) struct Stage {
    pipeline: ComputePipeline,
    bindings: wgpu::BindGroup,
    pub groups: [usize; 3],
    /// About how long a slow GPU takes.
    seconds: f64,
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
        Self { bindings: gpu.device.create_bind_group(&descriptor), pipeline, groups, seconds: 0.0 }
    }

    /// The same stage, known to read so many `bytes` and to do so many `flops`.
    pub fn costing(self, bytes: usize, flops: f64) -> Self {
        Self { seconds: (bytes as f64 / SLOW_BYTES_PER_SECOND).max(flops / SLOW_FLOPS), ..self }
    }
}

/// The mapped buffers that carry data both ways. They are kept from one use to the next, because wgpu's own
/// writes allocate each time, and lose the device if that is refused.
pub(super) struct Transfers {
    belt: StagingBelt,
    readback: Buffer,
    /// The compute passes that the device has finished, the stage that counts one, and the host's own count.
    receipt: Buffer,
    stamp: Stage,
    passes: u32,
}

impl Transfers {
    fn new(gpu: &Gpu) -> Self {
        let receipt = gpu.storage(4);
        Self {
            belt: StagingBelt::new(gpu.device.clone(), (PIECE_BYTES + SPARE_BYTES) as u64),
            readback: gpu.buffer(SPARE_BYTES, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            stamp: Stage::new(gpu, Shader::receipt(), &[(0, &receipt)], [1; 3]),
            receipt,
            passes: 0,
        }
    }
}

pub(super) struct Commands<'g> {
    pub gpu: &'g Arc<Gpu>,
    monitor: &'g Monitor,
    transfers: Transfers,
    encoder: CommandEncoder,
    /// The dispatches that are to follow what the encoder holds.
    stages: Vec<Stage>,
    /// The work and the bytes since the last submit.
    seconds: f64,
    written: usize,
    in_flight: VecDeque<SubmissionIndex>,
    is_confirmed: bool,
}

impl Gpu {
    /// Lets `work` give commands, and waits until they have run. Whatever goes wrong comes back as an error.
    pub(super) fn run<T>(
        self: &Arc<Self>,
        monitor: &Monitor,
        work: impl FnOnce(&mut Commands<'_>) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        let outcome = self.guard(|| {
            let transfers = lock(&self.transfers).pop().unwrap_or_else(|| Transfers::new(self));
            let mut commands = Commands {
                gpu: self,
                monitor,
                transfers,
                encoder: self.encoder(),
                stages: Vec::new(),
                seconds: 0.0,
                written: 0,
                in_flight: VecDeque::new(),
                is_confirmed: true,
            };
            let result = work(&mut commands)?;
            if !commands.is_confirmed {
                commands.read([])?;
            }
            Ok((result, commands.transfers))
        });
        monitor.add_gpu_time(started.elapsed());
        // After an error their state is unknown, so only now are they kept.
        let (result, transfers) = outcome?;
        lock(&self.transfers).push(transfers);
        Ok(result)
    }

    fn encoder(&self) -> CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }
}

impl Commands<'_> {
    /// Writes up to a piece of `bytes` to `target`. The memory that `fill` gets may be uncached, so it should write in long runs.
    pub fn write_with(
        &mut self,
        target: &Buffer,
        first_byte: usize,
        bytes: usize,
        fill: impl FnOnce(WriteOnly<'_, [u8]>),
    ) -> Result<()> {
        let Some(size) = wgpu::BufferSize::new(bytes.next_multiple_of(4) as u64) else { return Ok(()) };
        let room = bytes.next_multiple_of(wgpu::MAP_ALIGNMENT as usize);
        if self.written + room > PIECE_BYTES + SPARE_BYTES {
            self.submit()?;
        }
        self.end_pass();
        self.written += room;
        self.is_confirmed = false;
        #[cfg(test)]
        self.gpu.bytes_written.fetch_add(bytes, std::sync::atomic::Ordering::Relaxed);
        // The belt's own `write_buffer` would panic on a lost device.
        let staged = self.transfers.belt.allocate(size, wgpu::BufferSize::MIN);
        fill(staged.get_mapped_range_mut().map_err(failure)?.slice(..bytes));
        self.encoder.copy_buffer_to_buffer(staged.buffer(), staged.offset(), target, first_byte as u64, size.get());
        Ok(())
    }

    /// Writes `values` to `target`, from position `first` on.
    pub fn write<T: Pod>(&mut self, target: &Buffer, first: usize, values: &[T]) -> Result<()> {
        let starts = (first * size_of::<T>()..).step_by(PIECE_BYTES);
        starts.zip(bytemuck::cast_slice::<T, u8>(values).chunks(PIECE_BYTES)).try_for_each(|(start, piece)| {
            self.write_with(target, start, piece.len(), |mut out| out.copy_from_slice(piece))
        })
    }

    /// A new storage buffer that holds `values`.
    pub fn storage_of<T: Pod>(&mut self, values: &[T]) -> Result<Buffer> {
        let buffer = self.gpu.storage(size_of_val(values).max(size_of::<T>()));
        self.write(&buffer, 0, values).map(|()| buffer)
    }

    /// A new uniform buffer that holds `value`.
    pub fn uniform_of<T: Pod>(&mut self, value: T) -> Result<Buffer> {
        let buffer = self.gpu.uniform::<T>();
        self.write(&buffer, 0, &[value]).map(|()| buffer)
    }

    pub fn dispatch<'s>(&mut self, stages: impl IntoIterator<Item = &'s Stage>) -> Result<()> {
        for stage in stages {
            if self.seconds > 0.0 && self.seconds + stage.seconds > SUBMIT_SECONDS {
                self.submit()?;
            }
            self.seconds += stage.seconds;
            self.stages.push(stage.clone());
            self.is_confirmed = false;
        }
        Ok(())
    }

    /// Runs all commands so far, and returns what the `sources` then hold, in one round trip.
    pub fn read<const N: usize>(&mut self, sources: [&Buffer; N]) -> Result<[Vec<f32>; N]> {
        self.end_pass();
        let bytes = 4 + sources.iter().map(|source| source.size()).sum::<u64>();
        let readback = match &self.transfers.readback {
            kept if kept.size() >= bytes => kept.clone(),
            _ => self.gpu.buffer(bytes as usize, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
        };
        self.encoder.copy_buffer_to_buffer(&self.transfers.receipt, 0, &readback, 0, 4);
        let mut end = 4;
        let ranges = sources.map(|source| {
            self.encoder.copy_buffer_to_buffer(source, 0, &readback, end, source.size());
            end += source.size();
            (end - source.size()) as usize..end as usize
        });
        let (sender, receiver) = mpsc::channel();
        self.encoder
            .map_buffer_on_submit(&readback, wgpu::MapMode::Read, ..bytes, move |result| drop(sender.send(result)));
        self.submit()?;
        self.wait_until(0)?;
        receiver.recv_timeout(HUNG).map_err(failure)?.map_err(failure)?;

        let mapped = readback.get_mapped_range(..bytes).map_err(failure)?;
        // Metal drops failed commands without a word, which would leave the results of the last ones in place.
        if mapped[..4] != self.transfers.passes.to_le_bytes() {
            return Err(failure("it dropped a batch of commands"));
        }
        let results = ranges.map(|range| bytemuck::cast_slice(&mapped[range]).to_vec());
        drop(mapped);
        readback.unmap();
        if bytes as usize <= 2 * PIECE_BYTES {
            self.transfers.readback = readback;
        }
        self.is_confirmed = true;
        Ok(results)
    }

    /// Does what Metal does with a compute pass that fails.
    #[cfg(test)]
    pub fn drop_the_pass_in_progress(&mut self) {
        self.stages.clear();
        self.transfers.passes += 1;
    }

    fn end_pass(&mut self) {
        if self.stages.is_empty() {
            return;
        }
        let mut pass = self.encoder.begin_compute_pass(&Default::default());
        for stage in self.stages.iter().chain([&self.transfers.stamp]) {
            pass.set_pipeline(&stage.pipeline);
            pass.set_bind_group(0, &stage.bindings, &[]);
            pass.dispatch_workgroups(stage.groups[0] as u32, stage.groups[1] as u32, stage.groups[2] as u32);
        }
        self.stages.clear();
        self.transfers.passes = self.transfers.passes.wrapping_add(1);
    }

    fn submit(&mut self) -> Result<()> {
        self.end_pass();
        let encoder = std::mem::replace(&mut self.encoder, self.gpu.encoder());
        self.transfers.belt.finish_and_recall_on_submit(&encoder);
        let submission = self.gpu.queue.submit([encoder.finish()]);
        self.in_flight.push_back(submission.ok_or_else(|| failure("it refused a batch of commands"))?);
        (self.seconds, self.written) = (0.0, 0);
        if self.in_flight.len() > IN_FLIGHT {
            self.monitor.check_interruption()?;
        }
        self.wait_until(IN_FLIGHT)
    }

    /// Waits until no more than `left` submits are unfinished.
    fn wait_until(&mut self, left: usize) -> Result<()> {
        let mut started = Instant::now();
        while self.in_flight.len() > left {
            let wait = wgpu::PollType::Wait {
                submission_index: self.in_flight.front().cloned(),
                timeout: Some(POLL_INTERVAL),
            };
            match self.gpu.device.poll(wait) {
                Err(wgpu::PollError::Timeout)
                    if started.elapsed() < HUNG || self.gpu.adapter.kind == AdapterKind::Software =>
                {
                    self.monitor.check_interruption()?;
                }
                Err(cause) => return Err(self.gpu.give_up(cause)),
                Ok(_) => {
                    self.in_flight.pop_front();
                    started = Instant::now();
                }
            }
        }
        Ok(())
    }
}
