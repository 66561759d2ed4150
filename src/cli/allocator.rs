//! Keeping freed memory for the next batch of a file.

/// glibc would hand each batch's buffers back to the kernel and fault them in again, which takes a
/// quarter of the time to score Parquet. These limits are the highest that it ever reaches by itself.
/// Training does without, for it would add tens of megabytes to its peak.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn keep_freed_memory() {
    // SAFETY: this only changes when memory is mapped and unmapped.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn keep_freed_memory() {}
