//! Allocating large matrices on huge pages, which are quicker both to fill and to read.

/// An empty vector with room for `capacity` values.
pub(crate) fn allocate<T>(capacity: usize) -> Vec<T> {
    let mut values = Vec::new();
    reserve(&mut values, capacity);
    values
}

/// As [`Vec::reserve`].
pub(crate) fn reserve<T>(values: &mut Vec<T>, additional: usize) {
    let before = values.capacity();
    values.reserve(additional);
    let bytes = values.capacity() * size_of::<T>();
    if values.capacity() != before && bytes >= 4 << 20 {
        advise_huge_pages(values.as_ptr().addr(), bytes);
    }
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(address: usize, bytes: usize) {
    // SAFETY: this advice changes no byte and no permission, and fails harmlessly. It covers whole
    // pages, so that the allocator's mapping stays in one piece and can grow without a copy.
    unsafe {
        let before = address % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise((address - before) as *mut libc::c_void, before + bytes, libc::MADV_HUGEPAGE);
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_address: usize, _bytes: usize) {}
