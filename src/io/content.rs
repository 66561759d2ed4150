//! All the bytes of a binary file.

use std::fs::File;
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
    pub fn map(file: &File) -> std::io::Result<Self> {
        // SAFETY: the map is only read. As with any mapped file, other programs must leave it alone
        // meanwhile, which `docs/files.md` says.
        unsafe { memmap2::Mmap::map(file) }.map(|map| Self::Mapped(map.into()))
    }

    /// Lets go of the pages read so far, so that they no longer count towards this process's memory.
    pub fn release(&self) {
        self.mapping().iter().for_each(|map| crate::data::let_go(map, 0..map.len()));
    }

    pub fn mapping(&self) -> Option<Arc<memmap2::Mmap>> {
        if let Self::Mapped(map) = self { Some(Arc::clone(map)) } else { None }
    }
}
