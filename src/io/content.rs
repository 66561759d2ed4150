//! All the bytes of a binary file.

use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Content {
    Mapped(Arc<memmap2::Mmap>),
    Owned(bytes::Bytes),
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl Content {
    pub fn map(path: &Path) -> std::io::Result<Self> {
        // SAFETY: the map is only read. As with any mapped file, other programs must leave it alone
        // meanwhile, which `docs/files.md` says.
        unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }.map(|map| Self::Mapped(map.into()))
    }

    /// Lets go of the pages read so far, so that they no longer count towards this process's memory.
    pub fn release(&self) {
        #[cfg(unix)]
        if let Self::Mapped(map) = self {
            // SAFETY: the map is read-only and backed by its file, so its pages come back unchanged.
            // It is only advice: failing costs nothing but memory.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}
