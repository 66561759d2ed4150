//! The host's memory: how much is free, and allocating it on huge pages.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// The bytes of memory that this process could still take, if the system tells.
pub(crate) fn free_memory() -> Option<usize> {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let mut system = System::new_with_specifics(wanted).ok()?;
    let this = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, ProcessRefreshKind::nothing());
    // Slurm and systemd limit a cgroup below the root. What a group has cached can be reclaimed, so that counts as free.
    let limits = system.process(this).and_then(|process| process.cgroup_limits()).or_else(|| system.cgroup_limits());
    let in_group = limits.map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    Some(in_group.min(system.available_memory()) as usize)
}

/// An empty vector with room for `capacity` values, on huge pages as NumPy asks for. They are quicker to read many
/// times, but in a virtual machine they can be slow to come by, so data that is read from a file does without.
pub(super) fn allocate<T>(capacity: usize) -> Vec<T> {
    advised(Vec::with_capacity(capacity))
}

pub(crate) fn zeros(length: usize) -> Vec<f64> {
    advised(vec![0.0; length])
}

fn advised<T>(values: Vec<T>) -> Vec<T> {
    if values.capacity() * size_of::<T>() >= 4 << 20 {
        advise_huge_pages(values.as_ptr().addr(), values.capacity() * size_of::<T>());
    }
    values
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(address: usize, bytes: usize) {
    // SAFETY: this advice changes no byte and no permission, and fails harmlessly.
    unsafe {
        let before = address % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise((address - before) as *mut libc::c_void, before + bytes, libc::MADV_HUGEPAGE);
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_address: usize, _bytes: usize) {}
