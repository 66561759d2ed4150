//! Reading decoded text in blocks of whole records, which can be parsed side by side.

use std::io::Read;

use super::QUOTING_HELP;
use super::records::{Boundary, Dialect, count_lines};
use crate::io::source::Stream;
use crate::threads::Threads;
use crate::{Error, Result};

const BLOCK_BYTES: usize = 1 << 20;
/// The longest line, or quoted field.
const MAX_RECORD_BYTES: usize = 64 << 20;

pub(super) struct Block {
    pub text: Vec<u8>,
    /// The number of its first line, from 1.
    pub line: usize,
}

pub(super) struct Blocks {
    stream: Stream,
    pub label: String,
    /// Text that has been read and not yet handed out.
    pending: Block,
    finished: bool,
    /// What lines are counted by: a line feed, unless the file has none.
    pub newline: u8,
}

impl Blocks {
    /// Reads the start of `stream`: a block, or more if its lines are long.
    pub fn new(stream: Stream, label: &str) -> Result<Self> {
        let pending = Block { text: Vec::new(), line: 1 };
        let mut blocks = Self { stream, label: label.into(), pending, finished: false, newline: b'\n' };
        loop {
            blocks.read_more()?;
            let text = &blocks.pending.text;
            if text.contains(&0) {
                let help = "give delimited text, LIBSVM, Parquet or .npy; for UTF-16 without a byte-order mark, pass --encoding utf-16le";
                return Err(Error::input(format!("{label} is not text: it holds zero bytes"), help));
            }
            blocks.newline = if text.contains(&b'\n') { b'\n' } else { b'\r' };
            let lines = count_lines(text, blocks.newline);
            if blocks.finished || lines >= 8 || lines > 0 && text.len() > MAX_RECORD_BYTES {
                return Ok(blocks);
            }
            blocks.check_length()?;
        }
    }

    /// The whole lines that have been read and not yet handed out.
    pub fn start(&self) -> &[u8] {
        let text = &self.pending.text;
        if self.finished { text } else { &text[..memchr::memrchr(self.newline, text).map_or(0, |end| end + 1)] }
    }

    /// The number of the line that `offset` in [`start`](Self::start) is on.
    pub fn line_at(&self, offset: usize) -> usize {
        self.pending.line + count_lines(&self.pending.text[..offset], self.newline)
    }

    /// Removes the first `bytes` of the pending text.
    pub fn take(&mut self, bytes: usize) -> Block {
        let rest = Block { line: self.line_at(bytes), text: self.pending.text.split_off(bytes) };
        std::mem::replace(&mut self.pending, rest)
    }

    pub fn skip_lines(&mut self, lines: usize) -> Result<()> {
        loop {
            let ends = memchr::memchr_iter(self.newline, &self.pending.text).take(lines + 1 - self.pending.line);
            self.take(ends.last().map_or(0, |end| end + 1));
            if self.finished || self.pending.line > lines && self.pending.text.len() >= BLOCK_BYTES / 2 {
                return Ok(());
            }
            self.check_length()?;
            self.read_more()?;
        }
    }

    /// The next blocks, enough for `threads`; none at the end. With a `dialect`, quoted fields stay whole.
    pub fn several(&mut self, dialect: Option<Dialect>, threads: Threads) -> Result<Vec<Block>> {
        std::iter::from_fn(|| self.next(dialect).transpose()).take((4 * threads.count()).min(32)).collect()
    }

    fn next(&mut self, dialect: Option<Dialect>) -> Result<Option<Block>> {
        loop {
            if !self.finished {
                self.read_more()?;
            }
            // A carriage return at the very end may be half of a line end.
            let text = &self.pending.text;
            let (length, text) = (text.len(), text.strip_suffix(b"\r").unwrap_or(text));
            let lines = || Boundary { end: self.start().len(), ..Boundary::default() };
            let found = dialect.map_or_else(lines, |dialect| dialect.boundary(text));
            let unclosed = found.open_quote.filter(|&quote| self.finished || length - quote > MAX_RECORD_BYTES);
            if let Some(quote) = found.stray_quote.or(unclosed) {
                let problem =
                    format!("{} line {}: a quote opens here and is not closed", self.label, self.line_at(quote));
                return Err(Error::input(problem, format!("close it or remove it; {QUOTING_HELP}")));
            }
            if self.finished || found.end > 0 {
                return Ok((length > 0).then(|| self.take(if self.finished { length } else { found.end })));
            }
            self.check_length()?;
        }
    }

    fn read_more(&mut self) -> Result<()> {
        // Doubling keeps the work on a very long line linear.
        let length = self.pending.text.len();
        let wanted = length.min(MAX_RECORD_BYTES.saturating_sub(length)).max(BLOCK_BYTES);
        self.pending.text.reserve_exact(wanted);
        let read = self.stream.by_ref().take(wanted as u64).read_to_end(&mut self.pending.text);
        self.finished = read.map_err(Error::reading(&self.label))? < wanted;
        Ok(())
    }

    fn check_length(&self) -> Result<()> {
        if self.pending.text.len() <= MAX_RECORD_BYTES {
            return Ok(());
        }
        let problem =
            format!("{} line {} is longer than {} MiB", self.label, self.pending.line, MAX_RECORD_BYTES >> 20);
        Err(Error::input(problem, "give a table with one row on each line"))
    }
}
