//! Opening a file or standard input, and telling its format from its content.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use super::ReadOptions;
use super::content::Content;
use super::names::find;
use super::npy::Array;
use super::parquet::Parquet;
use super::store::{Store, Stored};
use super::table::{Kind, MAX_COLUMNS, Sink, Table, Want};
use super::text;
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
        // Nothing shorter than its magic number is compressed.
        let (stream, compression) = match start.len() < 5 {
            true => (raw, niffler::send::compression::Format::No),
            false => niffler::send::get_reader(raw).map_err(|cause| {
                Error::input(
                    format!("{label} cannot be decompressed: {cause}"),
                    "use gzip or zstd, or decompress it first",
                )
            })?,
        };
        let (start, mut stream) = peek(stream).map_err(failed())?;
        let mut whole = || {
            if compression == niffler::send::compression::Format::No && path != "-" && path.is_file() {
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
            [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
                let problem = format!("{label} is a spreadsheet or a zip archive");
                return Err(Error::input(problem, "save the sheet as CSV, or unpack the archive"));
            }
            _ => Source::Other(text::open(stream, &label, self)?),
        };
        let columns = source.table().names().len();
        if columns > MAX_COLUMNS {
            return Err(too_many_columns(&label));
        }
        Ok(source)
    }

    /// Reads the `wants` of the `first` file, and then the columns of the same names from the `others`.
    /// `sink` runs on this thread, while the next batches are read.
    pub fn read_all(&self, first: &mut dyn Table, others: &[&Path], wants: &[Want], sink: Sink<'_>) -> Result<()> {
        if self.threads.count() == 1 {
            return self.read_in_turn(first, others, wants, sink);
        }
        let (sender, batches) = std::sync::mpsc::sync_channel(8);
        std::thread::scope(|scope| {
            // This error only ends the reading: the sink's own is the one that is returned.
            let stopped = |_| Error::input("", "");
            let reader = scope.spawn(move || {
                self.read_in_turn(first, others, wants, &mut |batch| sender.send(batch).map_err(stopped))
            });
            let taken = batches.into_iter().try_for_each(sink);
            taken.and(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn read_in_turn(&self, first: &mut dyn Table, others: &[&Path], wants: &[Want], sink: Sink<'_>) -> Result<()> {
        let named: Vec<(String, Kind)> =
            wants.iter().map(|want| (first.names()[want.column].clone(), want.kind)).collect();
        let width = |table: &dyn Table| table.names().len() - usize::from(table.has_index_column());
        first.read(wants, sink)?;
        for path in others {
            let (mut source, label) = (self.open(path)?, label(path));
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
            table.read(&wants, sink)?;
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
    stream.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}
