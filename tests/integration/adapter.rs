//! Whether GPU tests can run. The library's unit tests include this file too.

use std::io::Write;

/// The first of `adapters`. If there is none, the test says that it was skipped, or fails if
/// `DOWNSLOPE_REQUIRE_GPU` is set.
pub fn first_or_skip<T>(adapters: Vec<T>) -> Option<T> {
    if adapters.is_empty() {
        assert!(
            std::env::var_os("DOWNSLOPE_REQUIRE_GPU").is_none(),
            "DOWNSLOPE_REQUIRE_GPU is set, but there is no adapter"
        );
        // Unlike `eprintln!`, this is not captured by the test harness.
        let test = std::thread::current();
        let _ =
            writeln!(std::io::stderr(), "skipped on the GPU, for lack of an adapter: {}", test.name().unwrap_or(""));
    }
    adapters.into_iter().next()
}
