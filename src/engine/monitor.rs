//! What a fit shares with its GPU engines: the check for an interruption, and their clocks.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::Result;
use crate::problem::Interruption;

/// The time that the host spent on GPUs. That of several at once adds up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GpuTimes {
    /// Sending X.
    pub upload: Duration,
    /// All else.
    pub compute: Duration,
}

#[derive(Default)]
pub(crate) struct Monitor(Mutex<(Interruption, GpuTimes)>);

impl Monitor {
    fn state(&self) -> MutexGuard<'_, (Interruption, GpuTimes)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, interruption: &Interruption) {
        self.state().0 = interruption.clone();
    }

    pub fn check_interruption(&self) -> Result<()> {
        let interruption = self.state().0.clone();
        interruption.check()
    }

    pub fn add_gpu_time(&self, time: Duration) {
        self.state().1.compute += time;
    }

    /// Runs `upload` under a monitor of its own, and counts that one's time on the GPU as an upload.
    pub fn uploading<T>(&self, upload: impl FnOnce(&Self) -> T) -> T {
        let own = Self(Mutex::new((self.state().0.clone(), GpuTimes::default())));
        let outcome = upload(&own);
        self.state().1.upload += own.take_times().compute;
        outcome
    }

    /// The times since this was last called.
    pub fn take_times(&self) -> GpuTimes {
        std::mem::take(&mut self.state().1)
    }
}
