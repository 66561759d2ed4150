//! Keeping only a window of mapped files in this process's memory.
//!
//! Whatever reads such rows says so first. Once that has covered the window, all of it is let go of;
//! the system keeps what it has room for in its own cache, and reads the rest again when it is asked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use memmap2::Mmap;

/// The most that the system maps for one access.
const REGION: usize = 2 << 20;
/// How far ahead of a pass the system is asked to read, so that the disk works while the cores do.
const LEAD: usize = 8 * REGION;
/// A region is let go of twice, in case a thread was still reading it the first time.
const FRESH: u8 = 2;

#[derive(Debug)]
pub(crate) struct Pager {
    /// Each with the state of its regions: how often it is still to be let go of.
    maps: Vec<(Arc<Mmap>, Vec<AtomicU8>)>,
    /// The most regions that may be fresh, and how many are.
    window: usize,
    fresh: AtomicUsize,
}

impl Pager {
    pub fn new(maps: impl IntoIterator<Item = Arc<Mmap>>, window_bytes: usize) -> Self {
        let with_states = |map: Arc<Mmap>| {
            let states = (0..map.len().div_ceil(REGION)).map(|_| AtomicU8::new(0)).collect();
            (map, states)
        };
        let maps = maps.into_iter().map(with_states).collect();
        Self { maps, window: (window_bytes / REGION).max(16), fresh: AtomicUsize::new(0) }
    }

    /// Notes that `values` are about to be read, and so will those after them if `in_order`.
    pub fn touch<T>(&self, values: &[T], in_order: bool) {
        let address = values.as_ptr().cast::<u8>();
        let Some((map, states)) = self.maps.iter().find(|own| own.0.as_ptr_range().contains(&address)) else { return };
        let start = address.addr() - map.as_ptr().addr();
        let regions = start / REGION..(start + size_of_val(values)).div_ceil(REGION);
        for (region, state) in regions.clone().zip(&states[regions]) {
            if state.load(Relaxed) != FRESH && state.swap(FRESH, Relaxed) != FRESH {
                if self.fresh.fetch_add(1, Relaxed) == self.window {
                    self.release();
                    state.store(FRESH, Relaxed);
                }
                if in_order {
                    read_ahead(map, region * REGION + LEAD);
                }
            }
        }
    }

    #[cold]
    fn release(&self) {
        self.fresh.store(0, Relaxed);
        for (map, states) in &self.maps {
            let mut run = 0;
            for region in 0..=states.len() {
                let age = |state: &AtomicU8| state.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
                if states.get(region).is_some_and(age) {
                    run += 1;
                } else if run > 0 {
                    let_go(map, (region - std::mem::take(&mut run)) * REGION..map.len().min(region * REGION));
                }
            }
        }
    }
}

/// Lets go of these `bytes` of `map`, so that they no longer count towards this process's memory.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn let_go(map: &Mmap, bytes: std::ops::Range<usize>) {
    // SAFETY: the map is read-only and backed by its file, so its pages come back unchanged.
    // It is only advice: failing costs nothing but memory.
    #[cfg(unix)]
    let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, bytes.start, bytes.len()) };
}

#[cfg_attr(not(unix), expect(unused_variables))]
fn read_ahead(map: &Mmap, start: usize) {
    #[cfg(unix)]
    if start < map.len() {
        let _ = map.advise_range(memmap2::Advice::WillNeed, start, REGION.min(map.len() - start));
    }
}
