//! One gradient pass on the CPU and on any hardware GPU, and one small fit: `cargo bench`.

use criterion::{BenchmarkId, Criterion, Throughput};
use downslope::diagnostics::Bench;
use downslope::{AdapterKind, Dataset, Trainer, adapters};
use ndarray::{Array2, Axis};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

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

    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let x = Array2::from_shape_simple_fn((1000, 20), || random.random::<f64>());
    let y = x.sum_axis(Axis(1)).mapv(|sum| sum + random.random::<f64>());
    let fit = || Trainer::new().fit(&Dataset::new(x.view(), y.view())?);
    fit()?;
    criterion.bench_function("fit/1000x20", |bencher| bencher.iter(fit));
    criterion.final_summary();
    Ok(())
}
