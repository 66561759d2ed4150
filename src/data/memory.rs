//! Memory on huge pages, as NumPy asks for. They are quicker to read many times, but in a virtual
//! machine they can be slow to come by, so data that is read from a file does without.

/// An empty vector with room for `capacity` values.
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
