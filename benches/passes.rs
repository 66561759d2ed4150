//! One gradient pass on the CPU, and on a hardware GPU if there is one: `cargo bench`.

use criterion::{BenchmarkId, Criterion, Throughput};
use downslope::diagnostics::Bench;
use downslope::{AdapterKind, adapters};

const BYTES: usize = 512 << 20;

fn main() -> downslope::Result<()> {
    let gpu = adapters().into_iter().find(|adapter| adapter.kind != AdapterKind::Software);
    let bench = Bench::new(gpu.as_ref(), None)?;
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let mut group = criterion.benchmark_group("pass");
    group.throughput(Throughput::BytesDecimal(BYTES as u64));
    for columns in [8, 33, 256, 2048, 16_384] {
        let workload = bench.workload(BYTES, columns);
        for (name, on_gpu) in [("cpu", false)].into_iter().chain(gpu.as_ref().map(|_| ("gpu", true))) {
            let mut engine = bench.prepare(&workload, on_gpu)?;
            engine.pass()?;
            group.bench_function(BenchmarkId::new(name, columns), |bencher| bencher.iter(|| engine.pass()));
        }
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
