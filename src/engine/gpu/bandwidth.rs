//! Measuring the limits that a pass and an upload are held against.

use std::time::Instant;

use super::MOST_GROUPS;
use super::commands::{Commands, PIECE_BYTES, Stage};
use super::context::Gpu;
use super::rows::Shard;
use super::shaders::Shader;
use crate::Result;
use crate::engine::monitor::Monitor;

/// The most bytes a second that a read-only kernel gets from `shards`, over several ways to read them.
pub(super) fn of_reads(commands: &mut Commands<'_>, shards: &[Shard]) -> Result<f64> {
    let gpu = commands.gpu;
    let bytes: u64 = shards.iter().map(|shard| shard.values().size()).sum();
    let (sink, threads) = (gpu.storage(16), gpu.abilities.threads());
    let mut best = f64::INFINITY;
    let fewest_loads = (shards[0].values().size() as usize).div_ceil(16 * threads * MOST_GROUPS).next_power_of_two();
    for loads in [8, 32, 128].map(|loads| fewest_loads.max(loads)) {
        let stage = |shard: &Shard| {
            let groups = (shard.values().size() as usize).div_ceil(16 * threads * loads);
            Stage::new(gpu, Shader::read(threads, loads), &[(0, shard.values()), (1, &sink)], [groups, 1, 1])
        };
        let stages: Vec<Stage> = shards.iter().map(stage).collect();
        // The first round warms up, and shows how many reads make a round trip negligible.
        let mut repeats = 1;
        for _ in 0..3 {
            let started = Instant::now();
            commands.dispatch(std::iter::repeat_n(&stages, repeats).flatten())?;
            commands.read([])?;
            let seconds = started.elapsed().as_secs_f64() / repeats as f64;
            best = best.min(seconds);
            repeats = ((0.05 / seconds) as usize).clamp(1, 256);
        }
    }
    Ok(bytes as f64 / best)
}

impl Gpu {
    /// The most bytes a second that it copies from pinned memory of the host, which nothing has to fill first.
    pub fn copy_bandwidth(self: &std::sync::Arc<Self>) -> Result<f64> {
        const PIECES: usize = 16;
        self.run(&Monitor::default(), |commands| {
            let target = self.storage(PIECE_BYTES);
            let mut best = f64::INFINITY;
            for _ in 0..3 {
                let started = Instant::now();
                (0..PIECES).try_for_each(|_| commands.write_with(&target, 0, PIECE_BYTES, |_| ()))?;
                commands.read([])?;
                best = best.min(started.elapsed().as_secs_f64());
            }
            Ok((PIECES * PIECE_BYTES) as f64 / best)
        })
    }
}
