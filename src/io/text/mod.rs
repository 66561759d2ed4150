//! Delimited text, and LIBSVM files, parsed on all cores.

mod blocks;
mod cells;
pub(super) mod dates;
mod dialect;
mod kinds;
mod layout;
mod libsvm;
mod numbers;
mod records;
mod sample;
mod values;

use blocks::{Block, Blocks};
use cells::{Cause, CellReader, Fault};
use encoding_rs_io::DecodeReaderBytesBuilder;
use layout::Layout;
use libsvm::Libsvm;
pub(super) use records::trimmed;
use records::{count_lines, with_empty_fields};
use values::ENCODING_HELP;
pub(super) use values::{Notation, Problem};

use super::Decimal;
use super::foreign::refuse_foreign_text;
use super::names::folded;
use super::source::{Reading, Stream, too_many_columns};
use super::table::{Kind, MAX_COLUMNS, Sink, Table, Want};
use crate::threads::Threads;
use crate::{Error, Result};

const QUOTING_HELP: &str =
    r"if quotes are ordinary characters in this file, pass --quote none; if a backslash escapes, pass --escape '\'";

struct Text {
    label: String,
    blocks: Blocks,
    layout: Layout,
    /// The number of the line that the table starts on.
    first_line: usize,
    /// The columns that the job cannot do without, in their folded form.
    needed: Vec<String>,
    trusts_quotes: bool,
    keeps_totals: bool,
    threads: Threads,
}

/// Decodes `stream`, and opens it as the kind of text that it is.
pub(super) fn open(stream: Stream, label: &str, reading: &Reading<'_>) -> Result<Box<dyn Table>> {
    let known = |name: &String| {
        let unknown =
            || Error::option("encoding", format!("must be one such as windows-1252 or utf-16le, not {name:?}"));
        encoding_rs::Encoding::for_label(name.as_bytes()).ok_or_else(unknown)
    };
    let encoding = reading.options.encoding.as_ref().map(known).transpose()?;
    reading.options.check_dialect()?;
    let decoded = DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .utf8_passthru(true)
        .strip_bom(true)
        .bom_override(true)
        .build(stream);
    let mut blocks = Blocks::new(Box::new(decoded), label)?;
    blocks.skip_lines(reading.options.skip_lines.unwrap_or(0))?;
    if reading.options.delimiter.is_none() && reading.options.header.is_none() && Libsvm::is_format_of(&blocks) {
        return Ok(Box::new(Libsvm::new(blocks, reading.threads)));
    }
    if reading.options.skip_lines.is_none() {
        refuse_foreign_text(blocks.start(), label, &reading.expected)?;
    }
    Ok(Box::new(Text::new(blocks, label, reading)?))
}

impl Text {
    fn new(blocks: Blocks, label: &str, reading: &Reading<'_>) -> Result<Self> {
        let is_too_wide = |line: &[u8]| {
            b",;\t|".iter().any(|&delimiter| memchr::memchr_iter(delimiter, line).count() >= MAX_COLUMNS)
                || line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()).count() > MAX_COLUMNS
        };
        if blocks
            .start()
            .split(|&byte| byte == blocks.newline)
            .filter(|line| line.len() >= MAX_COLUMNS)
            .any(is_too_wide)
        {
            return Err(too_many_columns(label));
        }
        let empty = || Error::input(format!("{label} is empty"), "give a table with a row for each example");
        let layout = Layout::new(blocks.start(), reading).ok_or_else(empty)?;
        let first_line = blocks.line_at(layout.table_start);
        if str::from_utf8(&blocks.start()[layout.table_start..layout.data_start]).is_err() {
            return Err(Error::input(format!("{label} line {first_line} is not UTF-8"), ENCODING_HELP));
        }
        Ok(Self {
            label: label.into(),
            blocks,
            layout,
            first_line,
            needed: reading.expected.iter().map(|name| folded(name)).collect(),
            keeps_totals: reading.options.keep_totals,
            trusts_quotes: reading.options.quote.is_some(),
            threads: reading.threads,
        })
    }

    /// The error for a record of `block` that cannot be read.
    fn error(&self, block: &Block, Fault { offset, cause }: Fault) -> Error {
        let (before, record) = block.text.split_at(offset);
        let line = block.line + count_lines(before, self.blocks.newline);
        let place = format!("{} line {line}", self.label);
        match cause {
            Cause::Cell { column, text, problem } => self.cell_error(line, column, &text, problem),
            Cause::Fields(fields) => {
                let plural = if fields == 1 { "" } else { "s" };
                let problem = format!("{place} has {fields} field{plural}, not {}", self.layout.names.len());
                let record = &record[..self.layout.dialect.first_record_length(record)];
                let help = match record.iter().any(|byte| b"\"'\\".contains(byte)) {
                    true => &format!("if fields are in single quotes, pass --quote \"'\"; {QUOTING_HELP}"),
                    false => "if the columns are not split rightly, pass --delimiter",
                };
                Error::input(problem, format!("fix or remove that line; {help}"))
            }
            Cause::QuotedRows(lines) => Error::input(
                format!("{place}: a quote opens here and takes in {lines} lines that look like rows of their own"),
                "if they are rows, pass --quote none; if they are one field, name the quote, as in --quote '\"'",
            ),
            Cause::Backslash(column) => Error::input(
                format!(
                    "{place}, column {:?}: the field goes on after a backslash and a quote",
                    self.layout.names[column]
                ),
                QUOTING_HELP,
            ),
        }
    }

    fn cell_error(&self, line: usize, column: usize, text: &[u8], problem: Problem) -> Error {
        let name = &self.layout.names[column];
        let is_needed = self.needed.contains(&folded(name));
        self.layout.notation.error(&format!("{} line {line}", self.label), name, is_needed, text, problem)
    }
}

impl Table for Text {
    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn description(&self) -> String {
        let Layout { dialect, has_header, .. } = &self.layout;
        let mut parts = vec![match dialect.delimiter {
            b',' => "comma-separated".into(),
            b';' => "semicolon-separated".into(),
            b'\t' => "tab-separated".into(),
            b' ' => "space-separated".into(),
            other => format!("separated by {:?}", char::from(other)),
        }];
        parts.extend((dialect.quote == Some(b'\'')).then(|| "single quotes".into()));
        parts.extend(self.has_decimal_commas().then(|| "decimal commas".into()));
        parts.push(format!(
            "{} on line {}",
            if *has_header { "header" } else { "no header, first row" },
            self.first_line
        ));
        parts.join(", ")
    }

    fn index_columns(&self) -> Vec<usize> {
        (0..self.layout.index_columns).collect()
    }

    fn has_decimal_commas(&self) -> bool {
        self.layout.notation.numbers.decimal == Decimal::Comma
    }

    fn kind(&self, column: usize) -> Result<Kind> {
        let Layout { notation, sample, .. } = &self.layout;
        let cells = Vec::from_iter(sample.iter().map(|row| row.cell(column)));
        notation.kind(&cells).map_err(|(row, problem)| {
            self.cell_error(self.blocks.line_at(sample[row].offset), column, cells[row], problem)
        })
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        self.blocks.take(self.layout.data_start);
        self.layout.sample = Vec::new();
        let Layout { dialect, notation, names, .. } = &self.layout;
        let width = names.len();
        let reader = CellReader {
            dialect: *dialect,
            notation,
            width,
            wants,
            trusts_quotes: self.trusts_quotes,
            keeps_totals: self.keeps_totals,
        };
        loop {
            let mut blocks = self.blocks.several(Some(*dialect), self.threads)?;
            if blocks.is_empty() {
                return Ok(());
            }
            if width == 1 {
                blocks.iter_mut().for_each(|block| block.text = with_empty_fields(&block.text, self.blocks.newline));
            }
            let batches = self.threads.map(&blocks, |block| reader.read(&block.text));
            for (block, batch) in blocks.iter().zip(batches) {
                sink(batch.map_err(|fault| self.error(block, fault))?)?;
            }
        }
    }
}
