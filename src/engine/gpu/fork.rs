//! Keeping a forked child away from its parent's drivers, which do not survive a fork.

use std::sync::OnceLock;

/// Whether a process that this one was forked from asked first.
pub(super) fn drivers_were_inherited() -> bool {
    static OWNER: OnceLock<u32> = OnceLock::new();
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

/// NVIDIA's exit handler would crash the child as it exits, and leave the parent waiting on its device for ever.
/// So children end as if by `_exit`, after any handlers that they add themselves.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) fn skip_exit_handlers_in_children() {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;

    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn leave(status: c_int, _: *mut c_void) {
        // SAFETY: null stands for all streams, and the process is ending anyway.
        unsafe {
            libc::fflush(null_mut());
            libc::_exit(status)
        }
    }
    extern "C" fn in_child() {
        on_exit(leave, null_mut());
    }
    // SAFETY: the handler lives as long as this library, and glibc forgets it when that is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn skip_exit_handlers_in_children() {}
