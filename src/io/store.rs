//! Growing arrays that move to a temporary file when they outgrow their share of memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::Pod;

use super::ReadOptions;
use super::content::Content;
use crate::{Error, Result};

/// What is read or written at once.
const BLOCK_BYTES: usize = 1 << 20;

impl ReadOptions {
    /// The bytes that the features may take before they are streamed.
    pub(super) fn room_for_features(&self) -> usize {
        self.max_memory.map_or(usize::MAX, |bytes| bytes / 10 * 7)
    }

    /// The same for the targets, the offsets and the weights together.
    pub(super) fn room_for_responses(&self) -> usize {
        self.max_memory.map_or(usize::MAX, |bytes| bytes / 8)
    }
}

pub(super) struct Store<T> {
    /// The values after those in the file.
    pending: Vec<T>,
    /// How many those may be.
    room: usize,
    /// The file, which has no name and so cannot outlive the process, and its folder.
    file: Option<(File, PathBuf)>,
    written: usize,
    folder: Option<PathBuf>,
}

/// The values of a finished [`Store`], or those in the middle of some other file.
pub(super) enum Stored<T> {
    InMemory(Vec<T>),
    /// With the position of the first byte.
    InFile(Content, usize),
}

impl<T: Pod> Stored<T> {
    pub fn values(&self) -> &[T] {
        match self {
            Self::InMemory(values) => values,
            Self::InFile(content, first) => bytemuck::cast_slice(&content.as_ref()[*first..]),
        }
    }

    pub fn content(&self) -> Option<&Content> {
        if let Self::InFile(content, _) = self { Some(content) } else { None }
    }
}

impl<T: Pod> Store<T> {
    pub fn new(room_bytes: usize, options: &ReadOptions) -> Self {
        let (room, folder) = (room_bytes / size_of::<T>(), options.temp_dir.clone());
        Self { pending: Vec::new(), room, file: None, written: 0, folder }
    }

    pub fn len(&self) -> usize {
        self.written + self.pending.len()
    }

    #[inline]
    pub fn extend(&mut self, values: impl IntoIterator<Item = T>) -> Result<()> {
        if self.pending.len() > self.room {
            self.flush()?;
        }
        self.pending.extend(values);
        Ok(())
    }

    /// The values themselves, if they are all in memory.
    pub fn take(&mut self) -> Option<Vec<T>> {
        self.file.is_none().then(|| std::mem::take(&mut self.pending))
    }

    /// Runs of the rows, which have `width` values, that are each of about a block if a row grows to `grown` values.
    pub fn blocks(&self, width: usize, grown: usize) -> impl Iterator<Item = Range<usize>> + use<T> {
        let (rows, height) = (self.len() / width, (BLOCK_BYTES / size_of::<T>()).div_ceil(grown));
        (0..rows).step_by(height).map(move |first| first..rows.min(first + height))
    }

    /// The values of these `rows`.
    pub fn read(&self, rows: Range<usize>, width: usize) -> Result<Cow<'_, [T]>> {
        let (start, end) = (rows.start * width, rows.end * width);
        let in_memory = &self.pending[start.saturating_sub(self.written)..end.saturating_sub(self.written)];
        if start >= self.written {
            return Ok(in_memory.into());
        }
        let mut values = vec![T::zeroed(); end.min(self.written) - start];
        self.at(start, |mut file| file.read_exact(bytemuck::cast_slice_mut(&mut values)))?;
        values.extend(in_memory);
        Ok(values.into())
    }

    /// Lets `change` see and change all rows, a block at a time.
    pub fn update(&mut self, width: usize, mut change: impl FnMut(&mut [T])) -> Result<()> {
        if self.file.is_none() {
            change(&mut self.pending);
            return Ok(());
        }
        self.flush()?;
        for rows in self.blocks(width, width) {
            let mut values = self.read(rows.clone(), width)?.into_owned();
            change(&mut values);
            self.at(rows.start * width, |mut file| file.write_all(bytemuck::cast_slice(&values)))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Stored<T>> {
        if self.file.is_none() && self.pending.len() <= self.room {
            return Ok(Stored::InMemory(self.pending));
        }
        self.flush()?;
        self.at(0, Content::map).map(|content| Stored::InFile(content, 0))
    }

    #[cold]
    fn flush(&mut self) -> Result<()> {
        if self.file.is_none() {
            let folder = self.folder.clone().map_or_else(folder_on_disk, Ok)?;
            self.file = Some((tempfile::tempfile_in(&folder).map_err(|cause| failure(&folder, &cause))?, folder));
        }
        self.at(self.written, |mut file| file.write_all(bytemuck::cast_slice(&self.pending)))?;
        (self.written, self.room) = (self.len(), BLOCK_BYTES / size_of::<T>());
        self.pending.clear();
        self.pending.shrink_to(2 * self.room);
        Ok(())
    }

    /// Does `work` on the file, from this `position` among the values.
    fn at<R>(&self, position: usize, work: impl FnOnce(&File) -> io::Result<R>) -> Result<R> {
        let (file, folder) = self.file.as_ref().expect("some values were written");
        let sought = (&*file).seek(SeekFrom::Start((position * size_of::<T>()) as u64));
        sought.and_then(|_| work(file)).map_err(|cause| failure(folder, &cause))
    }
}

fn failure(folder: &Path, cause: &io::Error) -> Error {
    let problem =
        format!("the data is larger than the memory allowed, and cannot be kept in {}: {cause}", folder.display());
    Error::input(problem, "pass --temp-dir with a folder that has room, or raise --max-memory")
}

fn folder_on_disk() -> Result<PathBuf> {
    let usual = [std::env::temp_dir(), "/var/tmp".into(), ".".into()];
    usual.into_iter().find(|folder| folder.is_dir() && !is_in_memory(folder)).ok_or_else(|| {
        Error::input(
            "the data is larger than the memory allowed, and the temporary folders are in memory",
            "pass --temp-dir",
        )
    })
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    rustix::fs::statfs(folder).is_ok_and(|system| TMPFS_AND_RAMFS.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_folder: &Path) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn shared_memory_is_no_place_for_what_memory_cannot_hold() {
        assert!(is_in_memory(Path::new("/dev/shm")) && !is_in_memory(&folder_on_disk().unwrap()));
    }
}
