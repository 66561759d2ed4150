//! Asking for memory before it is needed.

/// The size of a cache line.
pub(super) const LINE: usize = 64;

/// Starts loading the cache line at `address`. Any address is allowed.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint: it never faults and nothing can observe it. SSE is in the baseline.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint: it never faults and nothing can observe it.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Prefetches `bytes` bytes from `address` on.
#[inline(always)]
pub(super) fn prefetch_run(address: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(LINE) {
        prefetch(address.wrapping_add(line * LINE));
    }
}
