//! LIBSVM files: on each line a label, any `qid`, and `index:value` pairs. Blocks are parsed on all cores.

use lexical_parse_float::FromLexical;

use super::blocks::Blocks;
use crate::data::{MAX_SPARSE_COLUMNS, Schema};
use crate::io::table::{Batch, Dictionary, GapCounts, Kind, Sink, Table, Want};
use crate::threads::Threads;
use crate::{Error, Result};

/// A table of two columns: the labels, and the entries.
pub(super) struct Libsvm {
    blocks: Blocks,
    names: [String; 2],
    threads: Threads,
}

/// What each line has before any comment.
fn lines(text: &[u8], newline: u8) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(newline, text).chain([text.len()]).map(move |end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        line[..memchr::memchr(b'#', line).unwrap_or(line.len())].trim_ascii()
    })
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The pair that `text` starts with, and what follows it.
#[inline]
fn pair(text: &[u8]) -> Option<(usize, f64, &[u8])> {
    let digits = text.iter().take(18).take_while(|byte| byte.is_ascii_digit()).count();
    let index = text[..digits].iter().fold(0, |index, digit| 10 * index + usize::from(digit - b'0'));
    let rest = text[digits..].strip_prefix(b":").filter(|_| digits > 0)?;
    let (value, length) = f64::from_lexical_partial(rest).ok()?;
    rest.get(length).is_none_or(u8::is_ascii_whitespace).then(|| (index, value, rest[length..].trim_ascii_start()))
}

impl Libsvm {
    /// Whether the first line that is more than a label goes on with a pair.
    pub fn is_format_of(blocks: &Blocks) -> bool {
        let is_label = |word: &&[u8]| word.split(|&byte| byte == b',').all(|part| f64::from_lexical(part).is_ok());
        let after_label = |line| {
            let mut words = words(line).peekable();
            words.next_if(is_label);
            words.next()
        };
        let word = lines(blocks.start(), blocks.newline).find_map(after_label);
        word.is_some_and(|word| pair(word).is_some() || word.starts_with(b"qid:"))
    }

    pub fn new(blocks: Blocks, threads: Threads) -> Self {
        Self { blocks, names: [Schema::LABEL.into(), Schema::ENTRIES.into()], threads }
    }
}

/// The batch of `text`, or the line from 0 that is wrong and what is wrong with it.
fn parse(text: &[u8], newline: u8, wants: &[Want]) -> std::result::Result<Batch, (usize, String)> {
    let (mut batch, mut gaps) = (Batch::default(), GapCounts::default());
    let mut dictionaries = Vec::from_iter(wants.iter().map(|_| Dictionary::default()));
    for (number, mut line) in lines(text, newline).enumerate().filter(|(_, line)| !line.is_empty()) {
        let wrong = |rest: &[u8], what: &str| {
            let word = String::from_utf8_lossy(words(rest).next().unwrap_or_default());
            (number, format!("{:?} {what}", format!("{word:.60}")))
        };
        let mut label = None;
        if let Some(word) = words(line).next().filter(|word| !word.contains(&b':')) {
            let value = f64::from_lexical(word).ok().filter(|value| value.is_finite());
            label = Some(value.ok_or_else(|| wrong(line, "is not a label, which is one number"))?);
            line = line[word.len()..].trim_ascii_start();
        }
        if let Some(word) = words(line).next().filter(|word| word.starts_with(b"qid:")) {
            line = line[word.len()..].trim_ascii_start();
        }
        while !line.is_empty() {
            let (index, value, rest) = pair(line).ok_or_else(|| wrong(line, "is not index:value"))?;
            if !value.is_finite() {
                return Err(wrong(line, "has a value that is not finite"));
            } else if index >= MAX_SPARSE_COLUMNS {
                return Err(wrong(line, &format!("has an index of {MAX_SPARSE_COLUMNS} or more")));
            }
            batch.entries.push(index, value);
            line = rest;
        }
        batch.entries.end_row_adding_repeats();
        for (index, want) in wants.iter().enumerate() {
            batch.cells.push(match (want.column, want.kind, label) {
                (0, _, None) => gaps.add(index, b""),
                (0, Kind::Level | Kind::Verbatim, Some(label)) => dictionaries[index].code_number(label + 0.0),
                (0, _, Some(label)) => label,
                (_, Kind::Level | Kind::Verbatim, _) => f64::NAN,
                _ => 0.0,
            });
        }
    }
    let texts = dictionaries.into_iter().map(|dictionary| dictionary.texts).collect();
    Ok(Batch { texts, gaps: gaps.into_list(), ..batch })
}

impl Table for Libsvm {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn description(&self) -> String {
        "LIBSVM".into()
    }

    fn has_entries(&self) -> bool {
        true
    }

    fn kind(&self, _column: usize) -> Result<Kind> {
        Ok(Kind::Number)
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        loop {
            let (blocks, newline) = (self.blocks.several(None, self.threads)?, self.blocks.newline);
            if blocks.is_empty() {
                return Ok(());
            }
            for (block, batch) in
                blocks.iter().zip(self.threads.map(&blocks, |block| parse(&block.text, newline, wants)))
            {
                sink(batch.map_err(|(line, problem)| {
                    let problem = format!("{} line {}: {problem}", self.blocks.label, block.line + line);
                    Error::input(problem, "mend or remove that line; a LIBSVM line is such as `1 3:0.5 17:2`")
                })?)?;
            }
        }
    }
}
