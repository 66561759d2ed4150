//! Asking for memory before it is needed.

/// The size of a cache line.
pub(super) const LINE: usize = 64;

/// Starts loading the cache line at `address`. Any address is allowed.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint: it never faults and nothing can observe it. SSE is in the baseline.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint: it never faults and nothing can observe it.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Walks the next panel a few lines at a time while a kernel computes on this one, so that the
/// memory bus stays busy.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    at: *const u8,
    run_end: *const u8,
    run_bytes: usize,
    stride_bytes: usize,
    runs_left: usize,
}

impl Lookahead {
    /// Over `runs` runs of `length` elements that start `stride` elements apart.
    #[inline(always)]
    pub fn new<T>(first: *const T, length: usize, stride: usize, runs: usize) -> Self {
        let (at, run_bytes) = (first.cast::<u8>(), length * size_of::<T>());
        let stride_bytes = stride * size_of::<T>();
        Self { at, run_end: at.wrapping_add(run_bytes), run_bytes, stride_bytes, runs_left: runs - 1 }
    }

    #[inline(always)]
    pub fn fetch(&mut self, bytes: usize) {
        if self.at >= self.run_end {
            if self.runs_left == 0 {
                return;
            }
            self.runs_left -= 1;
            self.run_end = self.run_end.wrapping_add(self.stride_bytes);
            self.at = self.run_end.wrapping_sub(self.run_bytes);
        }
        for _ in 0..bytes.div_ceil(LINE) {
            prefetch(self.at);
            self.at = self.at.wrapping_add(LINE);
        }
    }
}
