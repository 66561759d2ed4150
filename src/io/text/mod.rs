//! Delimited text, and LIBSVM files, parsed on all cores.

mod blocks;
mod cells;
pub(super) mod dates;
mod kinds;
mod layout;
mod libsvm;
mod numbers;
mod records;

use blocks::Blocks;
use cells::{Cause, Problem};
use encoding_rs_io::DecodeReaderBytesBuilder;
use kinds::Unusable;
use layout::Layout;
use libsvm::Libsvm;
use numbers::NotANumber;
use records::{count_lines, with_empty_fields};

use super::Decimal;
use super::names::folded;
use super::source::{Reading, Stream, too_many_columns};
use super::table::{Kind, MAX_COLUMNS, Sink, Table, Want};
use crate::threads::Threads;
use crate::{Error, Result};

const ENCODING_HELP: &str = "save the file as UTF-8, or name its encoding, as in --encoding windows-1252";

struct Text {
    label: String,
    blocks: Blocks,
    layout: Layout,
    /// The number of the line that the table starts on.
    first_line: usize,
    /// The columns that the job cannot do without, in their folded form.
    needed: Vec<String>,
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
            threads: reading.threads,
        })
    }

    fn error(&self, line: usize, cause: Cause) -> Error {
        let (column, text, problem) = match cause {
            Cause::Cell { column, text, problem } => (column, text, problem),
            Cause::Fields(fields) => {
                let (label, width) = (&self.label, self.layout.names.len());
                let problem = format!(
                    "{label} line {line} has {fields} field{}, not {width}",
                    if fields == 1 { "" } else { "s" }
                );
                return Error::input(
                    problem,
                    "mend or remove that line; if the columns are not split rightly, pass --delimiter",
                );
            }
        };
        let name = &self.layout.names[column];
        let (what, help) = match problem {
            _ if str::from_utf8(&text).is_err() => ("is not UTF-8", ENCODING_HELP.into()),
            Problem::Encoding => ("is not UTF-8", ENCODING_HELP.into()),
            Problem::Number(NotANumber::Ambiguous) => {
                ("could be a fraction or thousands", "pass --decimal point or --decimal comma".into())
            }
            Problem::Number(NotANumber::Infinite) => {
                ("is infinite", "fix the value, or list it in --missing-values".into())
            }
            Problem::Number(NotANumber::Text) if self.needed.contains(&folded(name)) => (
                "is not a number",
                format!(
                    "fix the value, remove the row, list the text in --missing-values, or if the column holds labels pass --categorical {name}"
                ),
            ),
            Problem::Number(NotANumber::Text) => (
                "is not a number",
                format!(
                    "fix the value, remove the row, list the text in --missing-values, or pass --ignore {name} or --categorical {name}"
                ),
            ),
            Problem::Date => ("is not a date in the expected form", "fix the value, or pass --date-format".into()),
        };
        self.cell_error(line, column, &text, what, help)
    }

    fn cell_error(&self, line: usize, column: usize, text: &[u8], what: &str, help: String) -> Error {
        let (name, text) = (&self.layout.names[column], format!("{:.60}", String::from_utf8_lossy(text)));
        Error::input(format!("{} line {line}, column {name:?}: {text:?} {what}", self.label), help)
    }
}

impl Table for Text {
    fn names(&self) -> &[String] {
        &self.layout.names
    }

    fn description(&self) -> String {
        let Layout { cells, has_header, .. } = &self.layout;
        let mut parts = vec![match cells.delimiter {
            b',' => "comma-separated".into(),
            b';' => "semicolon-separated".into(),
            b'\t' => "tab-separated".into(),
            b' ' => "space-separated".into(),
            other => format!("separated by {:?}", char::from(other)),
        }];
        parts.extend(self.has_decimal_commas().then(|| "decimal commas".into()));
        parts.push(format!(
            "{} on line {}",
            if *has_header { "header" } else { "no header, first row" },
            self.first_line
        ));
        parts.join(", ")
    }

    fn has_index_column(&self) -> bool {
        self.layout.has_index_column
    }

    fn has_decimal_commas(&self) -> bool {
        self.layout.cells.numbers.decimal == Decimal::Comma
    }

    fn kind(&self, column: usize) -> Result<Kind> {
        self.layout.kind(column).map_err(|(why, row)| {
            let others = format!("or pass --ignore {0} or --categorical {0}", self.layout.names[column]);
            let (what, help) = match why {
                Unusable::Date => (
                    "is a date or time in an unknown form",
                    format!("give its form, as in --date-format %d/%m/%Y (%y is a year of two digits), {others}"),
                ),
                Unusable::Decorated => {
                    ("is not a plain number", format!("remove the symbols or units, check --decimal, {others}"))
                }
            };
            self.cell_error(self.blocks.line_at(row.offset), column, &row.cells[column], what, help)
        })
    }

    fn read(&mut self, wants: &[Want], sink: Sink<'_>) -> Result<()> {
        self.blocks.take(self.layout.data_start);
        self.layout.sample = Vec::new();
        let (cells, width) = (&self.layout.cells, self.layout.names.len());
        loop {
            let mut blocks = self.blocks.several(Some(cells.delimiter), self.threads)?;
            if blocks.is_empty() {
                return Ok(());
            }
            if width == 1 {
                blocks.iter_mut().for_each(|block| block.text = with_empty_fields(&block.text, self.blocks.newline));
            }
            let batches = self.threads.map(&blocks, |block| cells.read(&block.text, width, wants));
            for (block, batch) in blocks.iter().zip(batches) {
                let line = |offset| block.line + count_lines(&block.text[..offset], self.blocks.newline);
                sink(batch.map_err(|fault| self.error(line(fault.offset), fault.cause))?)?;
            }
        }
    }
}
