//! Opening a file or standard input, and telling its format from its content.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use super::ReadOptions;
use super::content::Content;
use super::files::Files;
use super::foreign::{SIGNATURE_BYTES, refuse_foreign_binary};
use super::names::find;
use super::npy::Array;
use super::parquet::Parquet;
use super::partition::Partitioned;
use super::store::{Store, Stored};
use super::table::{Batch, Kind, MAX_COLUMNS, Sink, Table, Want};
use super::text;
use super::totals::Totals;
use crate::data::Conventions;
use crate::threads::Threads;
use crate::{Error, Result};

pub(super) type Stream = Box<dyn Read + Send>;

/// What reading any of the files of one job needs.
pub(super) struct Reading<'a> {
    pub options: &'a ReadOptions,
    pub conventions: &'a Conventions,
    /// Names that the job needs. A row that holds one is the header.
    pub expected: Vec<String>,
    pub threads: Threads,
}

pub(super) enum Source {
    Array(Array),
    Other(Box<dyn Table>),
}

impl Source {
    pub fn table(&mut self) -> &mut dyn Table {
        match self {
            Self::Array(array) => array,
            Self::Other(table) => table.as_mut(),
        }
    }
}

/// The name of a path in messages.
pub(super) fn label(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

impl Reading<'_> {
    /// Opens `path`, which is standard input if it is `-`.
    pub fn open(&self, path: &Path) -> Result<Source> {
        let label = label(path);
        let failed = || Error::reading(&label);
        let raw: Stream =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(failed())?) };
        let (start, raw) = peek(raw).map_err(failed())?;
        let (mut stream, mut is_compressed) = (raw, true);
        match start[..] {
            [0x1F, 0x8B, ..] => stream = Box::new(flate2::read::MultiGzDecoder::new(stream)),
            // A zstd file may start with a skippable frame, as those of pzstd do.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
                stream = Box::new(zstd::Decoder::new(stream).map_err(failed())?);
            }
            _ => is_compressed = false,
        }
        let (start, mut stream) = peek(stream).map_err(failed())?;
        refuse_foreign_binary(&start, &label)?;
        let mut whole = || {
            if !is_compressed && path != "-" && path.is_file() {
                return File::open(path).and_then(|file| Content::map(&file)).map_err(failed());
            }
            let (mut bytes, mut block) = (Store::new(self.options.room_for_features() / 4, self.options), Vec::new());
            while stream.by_ref().take(1 << 20).read_to_end(&mut block).map_err(failed())? > 0 {
                bytes.extend(block.drain(..))?;
            }
            Ok(match bytes.finish()? {
                Stored::InMemory(bytes) => Content::Owned(bytes.into()),
                Stored::InFile(content, _) => content,
            })
        };
        let mut source = match &start[..] {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Source::Array(Array::new(whole()?, &label, self.conventions)?),
            // Parquet's magic number is followed by binary data; a header may start with those letters.
            [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() && !next.is_ascii_whitespace() => {
                Source::Other(Box::new(Parquet::new(whole()?, &label, self)?))
            }
            _ => Source::Other(text::open(stream, &label, self)?),
        };
        let columns = source.table().names().len();
        if columns > MAX_COLUMNS {
            return Err(too_many_columns(&label));
        }
        Ok(source)
    }

    /// Opens the file at `index` among `files`, with the columns that its folders hold.
    pub fn open_listed(&self, files: &Files, index: usize) -> Result<Source> {
        Ok(match self.open(&files.paths[index])? {
            Source::Other(table) => Source::Other(Partitioned::wrap(table, files, index, self)),
            array @ Source::Array(_) => array,
        })
    }

    /// As [`read_all`](Self::read_all), with the rows that hold totals marked. It returns the notices of those.
    pub fn read_marking_totals(
        &self,
        first: &mut dyn Table,
        files: &Files,
        wants: &[Want],
        sink: Sink<'_>,
    ) -> Result<Vec<String>> {
        if self.options.keep_totals || first.has_entries() {
            return self.read_all(first, files, wants, sink).map(|()| Vec::new());
        }
        let labels = Vec::from_iter(files.paths.iter().map(|path| label(path)));
        let mut totals = Totals::new(wants, &labels);
        self.read_all(first, files, wants, &mut |batch| totals.add(batch, sink))?;
        totals.finish(sink)
    }

    /// Reads the `wants` of the `first` of the `files`, and then the columns of the same names from the others.
    /// `sink` runs on this thread, while the next batches are read.
    pub fn read_all(&self, first: &mut dyn Table, files: &Files, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        if self.threads.count() == 1 {
            return self.read_in_turn(first, files, wants, sink);
        }
        let (sender, batches) = std::sync::mpsc::sync_channel(8);
        std::thread::scope(|scope| {
            // This error only ends the reading: the sink's own is the one that is returned.
            let stopped = |_| Error::input("", "");
            let reader = scope.spawn(move || {
                self.read_in_turn(first, files, wants, &mut |batch| sender.send(batch).map_err(stopped))
            });
            let taken = batches.into_iter().try_for_each(sink);
            taken.and(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn read_in_turn(&self, first: &mut dyn Table, files: &Files, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        let named: Vec<(String, Kind)> =
            wants.iter().map(|want| (first.names()[want.column].clone(), want.kind)).collect();
        let width = |table: &dyn Table| table.names().len() - table.index_columns().len();
        first.read(wants, sink)?;
        for (file, path) in files.paths.iter().enumerate().skip(1) {
            let (mut source, label) = (self.open_listed(files, file)?, label(path));
            let table = source.table();
            if table.has_entries() != first.has_entries() {
                return Err(Error::input(
                    format!("{label} has another format than the first file"),
                    "give only LIBSVM files, or none",
                ));
            } else if width(table) != width(first) {
                let problem = format!("{label} has {} columns, but the first file has {}", width(table), width(first));
                return Err(Error::input(problem, "give files with the same columns"));
            }
            let columns = find(table.names(), named.iter().map(|(name, _)| name), &label)?;
            let wants: Vec<Want> =
                columns.into_iter().zip(&named).map(|(column, &(_, kind))| Want { column, kind }).collect();
            table.read(&wants, &mut |batch| sink(Batch { file, ..batch }))?;
        }
        Ok(())
    }
}

pub(super) fn too_many_columns(label: &str) -> Error {
    Error::input(format!("{label} has more than {MAX_COLUMNS} columns"), "give a table with one row for each example")
}

/// The first bytes of `stream`, and the stream with them put back.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    stream.by_ref().take(SIGNATURE_BYTES as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}
