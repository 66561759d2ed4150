//! Seeded random numbers, and the regression problems that checks and benchmarks run on.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::memory::allocate;
use super::{Dataset, Matrix, Order, Real};
use crate::threads::Threads;

/// Stream number `stream` of `seed`. It is the same on every platform.
pub(crate) fn generator(seed: u64, stream: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed ^ stream.wrapping_mul(0xD134_2543_DE82_EF95))
}

/// `length` numbers, uniform between -1 and 1.
pub(crate) fn uniform(seed: u64, length: usize) -> Vec<f64> {
    let mut random = generator(seed, u64::MAX);
    (0..length).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// A row-major problem whose columns differ in centre and scale, with a noisy linear target.
pub(crate) fn regression<T: Real>(rows: usize, columns: usize, seed: u64, threads: Threads) -> Dataset<'static> {
    let (slopes, centres) = (uniform(seed, columns), uniform(seed + 1, columns));
    let (mut x, mut y) = (allocate(rows * columns), vec![T::default(); rows]);
    x.resize(rows * columns, T::default());
    let block = (1_usize << 18).div_ceil(columns);
    let blocks = x.chunks_mut(block * columns).zip(y.chunks_mut(block)).enumerate();
    threads.map(blocks, |(index, (x, y))| {
        let mut random = generator(seed, index as u64);
        for (row, target) in x.chunks_mut(columns).zip(y) {
            let mut score = 0.0;
            for ((value, slope), centre) in row.iter_mut().zip(&slopes).zip(&centres) {
                let draw = random.random::<f64>() - 0.5;
                *value = T::nearest(centre + draw * (2.0 + slope));
                score += draw * slope;
            }
            *target = T::nearest(1.0 + 4.0 * score / (columns as f64).sqrt() + random.random::<f64>());
        }
    });
    let x = Matrix::new(x.into(), rows, columns, Order::RowMajor);
    Dataset::new(x, ndarray::Array1::from(y)).expect("the shape is not empty")
}
