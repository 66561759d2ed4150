//! The threads that CPU work runs on.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

/// A handle on a pool that lives as long as the process.
///
/// Rayon's global pool is never used: a forked child inherits it without its threads, and hangs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Threads(&'static ThreadPool);

thread_local! {
    static LENT: Cell<Option<Threads>> = const { Cell::new(None) };
}

/// Runs `work` so that its calls which are given no number of threads, such as
/// [`Model::predict`](crate::Model::predict), use `count` threads. `None` changes nothing.
///
/// # Errors
/// If `count` is out of range, or the threads cannot be started.
pub fn with_threads<R>(count: Option<usize>, work: impl FnOnce() -> R) -> Result<R> {
    let _loan = Threads::new(count)?.lend();
    Ok(work())
}

/// Takes back what [`Threads::lend`] lent.
pub(crate) struct Loan(Option<Threads>);

impl Drop for Loan {
    fn drop(&mut self) {
        LENT.set(self.0);
    }
}

impl Threads {
    /// Lets this thread's arithmetic on long vectors use the pool, without each call being handed it.
    pub fn lend(self) -> Loan {
        Loan(LENT.replace(Some(self)))
    }

    /// As [`map`](Self::map) on the pool that was lent, or in turn if none was.
    pub fn map_on_lent<J: Send, R: Send>(jobs: impl Iterator<Item = J>, work: impl Fn(J) -> R + Sync) -> Vec<R> {
        match LENT.get() {
            Some(threads) => threads.map(jobs, work),
            None => jobs.map(work).collect(),
        }
    }

    /// The pool of `count` threads. Without a count, it is the pool that was lent to this thread, or else
    /// has a thread for each core that the process's affinity and CPU quota allow.
    pub fn new(count: Option<usize>) -> Result<Self> {
        static POOLS: Mutex<Vec<(u32, Option<usize>, Threads)>> = Mutex::new(Vec::new());

        if let (None, Some(lent)) = (count, LENT.get()) {
            return Ok(lent);
        }
        if count.is_some_and(|count| !(1..=4096).contains(&count)) {
            return Err(Error::option("threads", "must be between 1 and 4096"));
        }
        let process = std::process::id();
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(.., threads)) = pools.iter().find(|pool| (pool.0, pool.1) == (process, count)) {
            return Ok(threads);
        }
        let pool = ThreadPoolBuilder::new()
            .num_threads(count.unwrap_or(0))
            .thread_name(|index| format!("downslope-{index}"))
            .build()
            .map_err(|error| Error::option("threads", format!("could not be started: {error}")))?;
        let threads = Self(Box::leak(Box::new(pool)));
        pools.push((process, count, threads));
        Ok(threads)
    }

    pub fn count(self) -> usize {
        self.0.current_num_threads()
    }

    /// Runs `work` on each job and returns the results in order. A lone job stays on this thread.
    pub fn map<J: Send, R: Send>(self, jobs: impl IntoIterator<Item = J>, work: impl Fn(J) -> R + Sync) -> Vec<R> {
        let jobs: Vec<J> = jobs.into_iter().collect();
        if jobs.len() <= 1 || self.count() == 1 {
            return jobs.into_iter().map(work).collect();
        }
        self.0.install(|| jobs.into_par_iter().with_max_len(1).map(&work).collect())
    }

    /// Runs a faer routine of about `flops` operations, in parallel if that pays.
    pub fn linear_algebra<R: Send>(self, flops: usize, work: impl FnOnce(faer::Par) -> R + Send) -> R {
        // The split is fixed, so that rounding does not depend on the number of threads.
        const PARTS: usize = 16;
        if flops < 1 << 26 { work(faer::Par::Seq) } else { self.0.install(|| work(faer::Par::rayon(PARTS))) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_sets_the_default_count_and_then_restores_it() {
        let count = |given| Threads::new(given).unwrap().count();
        let usual = count(None);
        assert_eq!(with_threads(Some(usual + 1), || [count(None), count(Some(1))]).unwrap(), [usual + 1, 1]);
        assert_eq!(count(None), usual);
    }
}
