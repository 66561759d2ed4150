//! Measuring how fast a GPU can read: the limit that a pass is held against.

use std::time::Instant;

use super::context::{Gpu, Stage};
use super::shaders::Shader;
use super::upload::Shard;
use crate::Result;

/// The most bytes a second that a read-only kernel gets from `shards`, over several ways to read them.
pub(super) fn measure(gpu: &Gpu, shards: &[Shard]) -> Result<f64> {
    let bytes: u64 = shards.iter().map(|shard| shard.data.size()).sum();
    let (sink, threads) = (gpu.storage(16), gpu.abilities.max_threads.min(256));
    let mut best = f64::INFINITY;
    let fewest_loads = (shards[0].data.size() as usize).div_ceil(16 * threads * 65_535).next_power_of_two();
    for loads in [8, 32, 128].map(|loads| fewest_loads.max(loads)) {
        let stage = |Shard { data, .. }: &Shard| {
            let groups = (data.size() as usize).div_ceil(16 * threads * loads);
            Stage::new(gpu, Shader::read(threads, loads), &[(0, data), (1, &sink)], [groups, 1, 1])
        };
        let stages: Vec<Stage> = shards.iter().map(stage).collect();
        // The first round warms up, and shows how many reads make a round trip negligible.
        let mut repeats = 1;
        for _ in 0..3 {
            let started = Instant::now();
            gpu.submit_and_read(Stage::record(gpu, stages.iter(), repeats), [&sink])?;
            let seconds = started.elapsed().as_secs_f64() / repeats as f64;
            best = best.min(seconds);
            repeats = ((0.05 / seconds) as usize).clamp(1, 256);
        }
    }
    Ok(bytes as f64 / best)
}
