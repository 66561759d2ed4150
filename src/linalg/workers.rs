//! Running linear algebra on a fit's threads, in a way that an interruption can end at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

use crate::Result;
use crate::data::zero_matrix;
use crate::problem::Interruption;
use crate::threads::Threads;

/// Work of fewer floating-point operations ends too soon to need a thread that watches for an interruption.
const BRIEF_FLOPS: usize = 1 << 32;

/// Work of fewer is not even worth a check before it starts.
const INSTANT_FLOPS: usize = 1 << 24;

/// Jobs of fewer in all take less time than handing them to other threads.
const PARALLEL_FLOPS: usize = 1 << 22;

/// How often that thread looks.
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct Workers {
    pub threads: Threads,
    /// It may be checked only on the thread that started the fit.
    pub interruption: Interruption,
}

impl Workers {
    /// Runs a faer routine of about `flops` operations. faer cannot be stopped halfway, so on an
    /// interruption the routine is left to finish by itself, and its result is dropped.
    pub fn run<R: Send + 'static>(&self, flops: usize, work: impl FnOnce(Par) -> R + Send + 'static) -> Result<R> {
        let threads = self.threads;
        if flops > INSTANT_FLOPS {
            self.interruption.check()?;
        }
        // A thread of the pool must not wait for work that needs the pool.
        if flops < BRIEF_FLOPS || rayon::current_thread_index().is_some() {
            return Ok(threads.linear_algebra(flops, work));
        }
        let (sender, receiver) = channel();
        let worker = std::thread::spawn(move || drop(sender.send(threads.linear_algebra(flops, work))));
        loop {
            match receiver.recv_timeout(POLL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => self.interruption.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    std::panic::resume_unwind(worker.join().expect_err("only a panic leaves no result"))
                }
            }
        }
    }

    /// Runs `work` on each job in parallel, for about `flops` operations in all. Each is given workers
    /// whose interruption any thread may check.
    pub fn map<J: Send, R: Send>(&self, flops: usize, jobs: Vec<J>, work: impl Fn(J, &Self) -> R + Sync) -> Vec<R> {
        if flops < PARALLEL_FLOPS {
            return jobs.into_iter().map(|job| work(job, self)).collect();
        }
        let flag = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&flag);
        let shared = Self { interruption: Interruption(Some(Arc::new(move || seen.load(Ordering::Relaxed)))), ..*self };
        let (running, ended) = channel::<()>();
        std::thread::scope(|scope| {
            let results = scope.spawn(|| {
                let _running = running;
                shared.threads.map(jobs, |job| work(job, &shared))
            });
            while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                flag.store(self.interruption.is_set(), Ordering::Relaxed);
            }
            results.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The product of two matrices, a few columns at a time.
    pub fn product(&self, left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Result<Mat<f64>> {
        let mut out = zero_matrix(left.nrows(), right.ncols());
        let column_flops = (left.nrows() * left.ncols()).max(1);
        let step = (4 * BRIEF_FLOPS / column_flops).max(1);
        for first in (0..right.ncols()).step_by(step) {
            self.interruption.check()?;
            let count = step.min(right.ncols() - first);
            self.threads.linear_algebra(column_flops * count, |par| {
                matmul(out.subcols_mut(first, count), Accum::Replace, left, right.subcols(first, count), 1.0, par);
            });
        }
        Ok(out)
    }

    #[cfg(test)]
    pub fn for_tests() -> Self {
        Self { threads: Threads::new(None).unwrap(), interruption: Interruption::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    /// Workers that are interrupted from their second check on.
    fn soon_interrupted() -> Workers {
        let was_checked = AtomicBool::new(false);
        let interruption = Interruption(Some(Arc::new(move || was_checked.swap(true, Ordering::Relaxed))));
        Workers { interruption, threads: Threads::new(Some(3)).unwrap() }
    }

    #[test]
    fn an_interruption_does_not_wait_for_a_long_routine() {
        let (release, released) = channel::<()>();
        let outcome = soon_interrupted().run(BRIEF_FLOPS, move |_| released.recv().is_ok());
        assert!(matches!(outcome, Err(Error::Interrupted)));
        drop(release);
    }

    #[test]
    fn long_routines_on_every_thread_of_the_pool_do_not_wait_for_each_other() {
        let workers = Workers { threads: Threads::new(Some(2)).unwrap(), ..Workers::for_tests() };
        let all_busy = std::sync::Barrier::new(2);
        let long = |job: usize, workers: &Workers| {
            all_busy.wait();
            workers.run(BRIEF_FLOPS, move |_| job).unwrap()
        };
        assert_eq!(workers.map(BRIEF_FLOPS, vec![1, 2], long), [1, 2]);
    }

    #[test]
    fn jobs_on_other_threads_see_an_interruption() {
        let wait = |job: usize, workers: &Workers| {
            while !workers.interruption.is_set() {
                std::thread::sleep(POLL);
            }
            job
        };
        assert_eq!(soon_interrupted().map(BRIEF_FLOPS, vec![1, 2], wait), [1, 2]);
    }
}
