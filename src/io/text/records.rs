//! Cutting text into blocks of whole records, and records into fields.
//!
//! The `csv` crate cannot do this: it knows neither runs of spaces as a delimiter, nor escapes outside quotes.

use std::ops::ControlFlow;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memrchr2};

/// The delimiter that stands for any run of spaces and tabs.
pub(super) const SPACES: u8 = b' ';

/// How the fields of a file are separated and quoted.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Makes a delimiter, a quote, a line end or itself an ordinary character.
    pub escape: Option<u8>,
}

/// One row of a table.
pub(super) struct Record<'a> {
    /// Where it starts in the text.
    pub offset: usize,
    /// The fields, without their quotes and escapes.
    pub fields: &'a [&'a [u8]],
    /// The first quoted field that holds a line end.
    pub multiline_field: Option<usize>,
    /// The first field that goes on after a closing quote with a backslash before it.
    pub backslashed_field: Option<usize>,
}

/// How far a text that starts at a record consists of whole records.
#[derive(Default)]
pub(super) struct Boundary {
    pub end: usize,
    /// A quote that is still open where the text ends.
    pub open_quote: Option<usize>,
    /// A quote that took in line ends and then did not close at the end of a field: a stray one.
    pub stray_quote: Option<usize>,
}

/// Where a quoted field closes.
struct Closing {
    position: usize,
    /// Whether there are doubled quotes or escapes before that.
    has_escapes: bool,
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn has_line_end(text: &[u8]) -> bool {
    memchr2(b'\n', b'\r', text).is_some()
}

impl Dialect {
    /// Calls `visit` with each record that is not an empty line.
    pub fn each_record<B>(self, text: &[u8], mut visit: impl FnMut(Record<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
        if self.find_special(text).is_some() {
            return self.each_quoted_record(text, visit);
        }
        let (mut offset, mut fields) = (0, Vec::new());
        for end in memchr2_iter(b'\n', b'\r', text).chain([text.len()]) {
            fields.clear();
            if end > offset {
                self.split(&text[offset..end], &mut fields);
            }
            if !fields.is_empty() {
                visit(Record { offset, fields: &fields, multiline_field: None, backslashed_field: None })?;
            }
            offset = end + 1;
        }
        ControlFlow::Continue(())
    }

    /// Adds the fields of a `line` in which nothing is quoted or escaped.
    #[inline]
    pub fn split<'a>(self, line: &'a [u8], fields: &mut Vec<&'a [u8]>) {
        if self.delimiter == SPACES {
            fields.extend(line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()));
        } else {
            split_at_byte(line, self.delimiter, fields);
        }
    }

    /// The position of the first quote or escape in `text`.
    #[inline]
    fn find_special(self, text: &[u8]) -> Option<usize> {
        match (self.quote, self.escape) {
            (Some(quote), Some(escape)) => memchr2(quote, escape, text),
            (quote, escape) => memchr(quote.or(escape)?, text),
        }
    }

    #[inline]
    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || is_line_end(byte) || self.delimiter == SPACES && byte.is_ascii_whitespace()
    }

    /// Where the quote that opens at `open` closes, if it does.
    #[inline]
    fn closing(self, text: &[u8], open: usize) -> Option<Closing> {
        let mut from = open + 1;
        loop {
            let position = from + self.find_special(text.get(from..)?)?;
            if text[position] == text[open] && text.get(position + 1) != Some(&text[open]) {
                return Some(Closing { position, has_escapes: from > open + 1 });
            }
            from = position + 2;
        }
    }

    /// Whether the quote at `open`, which follows the spaces that a field starts with, encloses the rest of that field.
    fn quotes_padded_field(self, text: &[u8], open: usize) -> bool {
        self.closing(text, open).is_some_and(|Closing { position, .. }| {
            let next = text[position + 1..].iter().find(|&&byte| byte != b' ');
            next.is_none_or(|&byte| self.ends_field(byte)) && !has_line_end(&text[open..position])
        })
    }

    /// Appends `text` to `out` without its escapes. Inside quotes, a doubled quote is one too.
    fn unescape(self, text: &[u8], is_quoted: bool, out: &mut Vec<u8>) {
        let mut bytes = text.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            let is_special = |&next: &u8| self.ends_field(next) || [self.quote, self.escape].contains(&Some(next));
            let escapes = Some(byte) == self.escape || is_quoted && Some(byte) == self.quote;
            out.push(bytes.next_if(|next| escapes && is_special(next)).unwrap_or(byte));
        }
    }

    fn each_quoted_record<B>(self, text: &[u8], mut visit: impl FnMut(Record<'_>) -> ControlFlow<B>) -> ControlFlow<B> {
        // Most fields are slices of the text. The others are rewritten into `buffer`.
        let mut fields: Vec<&[u8]> = Vec::new();
        let mut buffer = Vec::new();
        let mut rewritten = Vec::new();
        let mut position = 0;
        while position < text.len() {
            let offset = position;
            let line_end = memchr2(b'\n', b'\r', &text[offset..]).map_or(text.len(), |length| offset + length);
            let mut record = Record { offset, fields: &[], multiline_field: None, backslashed_field: None };
            fields.clear();
            buffer.clear();
            rewritten.clear();
            let mut has_more = line_end > offset;
            while has_more {
                let field = self.field(text, position);
                let start = buffer.len();
                if let Some(quoted) = field.quoted {
                    if field.end > line_end && record.multiline_field.is_none() && has_line_end(quoted) {
                        record.multiline_field = Some(fields.len());
                    }
                    if quoted.ends_with(b"\\") && !field.bare.is_empty() && self.escape.is_none() {
                        record.backslashed_field.get_or_insert(fields.len());
                    }
                }
                if field.has_escapes || field.quoted.is_some() && !field.bare.is_empty() {
                    self.unescape(field.quoted.unwrap_or_default(), true, &mut buffer);
                    self.unescape(field.bare, false, &mut buffer);
                    rewritten.push((fields.len(), start..buffer.len()));
                }
                if self.delimiter != SPACES || field.end > position {
                    fields.push(field.quoted.unwrap_or(field.bare));
                }
                has_more = text.get(field.end).is_some_and(|&byte| !is_line_end(byte));
                position = field.end + usize::from(has_more);
            }
            position += 1;
            if !rewritten.is_empty() {
                let mut fields = fields.clone();
                rewritten.iter().for_each(|(index, range)| fields[*index] = &buffer[range.clone()]);
                visit(Record { fields: &fields, ..record })?;
            } else if !fields.is_empty() {
                visit(Record { fields: &fields, ..record })?;
            }
        }
        ControlFlow::Continue(())
    }

    /// The field that starts at `start`.
    #[inline]
    fn field(self, text: &[u8], start: usize) -> Field<'_> {
        let is_padding = |&&byte: &&u8| byte == b' ' && self.delimiter != SPACES;
        let open = start + text[start..].iter().take_while(is_padding).count();
        let is_quoted = self.quote.is_some_and(|quote| text.get(open) == Some(&quote))
            && (open == start || self.quotes_padded_field(text, open));
        let (quoted, bare_start, mut has_escapes) = match is_quoted.then(|| self.closing(text, open)) {
            None => (None, start, false),
            Some(None) => (Some(&text[open + 1..]), text.len(), true),
            Some(Some(Closing { position, has_escapes })) => {
                (Some(&text[open + 1..position]), position + 1, has_escapes)
            }
        };
        let mut end = bare_start;
        while let Some(&byte) = text.get(end).filter(|&&byte| !self.ends_field(byte)) {
            if Some(byte) == self.escape && end + 1 < text.len() {
                has_escapes = true;
                end += 1;
            }
            end += 1;
        }
        Field { quoted, bare: &text[bare_start..end], has_escapes, end }
    }

    /// Finds the last end of a record in `text`. It looks only at quotes and escapes, since it runs on one thread.
    pub fn boundary(self, text: &[u8]) -> Boundary {
        let mut found = Boundary::default();
        let mut from = 0;
        while let Some(rest) = text.get(from..) {
            let special = self.find_special(rest);
            let before = &rest[..special.unwrap_or(rest.len())];
            if let Some(line_end) = memrchr2(b'\n', b'\r', before) {
                found.end = from + line_end + 1;
            }
            if special.is_none() {
                break;
            }
            let open = from + before.len();
            if Some(text[open]) == self.escape {
                from = open + 2;
                continue;
            }
            // A quote inside a field, as in 5'10", is an ordinary character.
            let last = before.iter().rposition(|&byte| byte != b' ' || self.delimiter == SPACES);
            let starts_field = last.map_or(from == 0, |last| self.ends_field(before[last]));
            let is_padded = last.map_or(0, |last| last + 1) < before.len();
            from = open + 1;
            if !starts_field || is_padded && !self.quotes_padded_field(text, open) {
                continue;
            }
            let Some(close) = self.closing(text, open) else { return Boundary { open_quote: Some(open), ..found } };
            from = close.position + 1;
            if text.get(from).is_some_and(|&next| !self.ends_field(next)) && has_line_end(&text[open..from]) {
                return Boundary { stray_quote: Some(open), ..found };
            }
        }
        found
    }

    /// The length of the first record of `text`, with its line end.
    pub fn first_record_length(self, text: &[u8]) -> usize {
        let next = self.each_record(text, |record| match record.offset {
            0 => ControlFlow::Continue(()),
            offset => ControlFlow::Break(offset),
        });
        let record = &text[..next.break_value().unwrap_or(text.len())];
        let end = record.iter().rposition(|&byte| !is_line_end(byte)).map_or(0, |last| last + 1);
        record.len().min(end + if record[end..].starts_with(b"\r\n") { 2 } else { 1 })
    }
}

/// A field as it is written.
struct Field<'a> {
    /// What is between its quotes, if it starts with one.
    quoted: Option<&'a [u8]>,
    /// What follows the closing quote, or else all of it.
    bare: &'a [u8],
    has_escapes: bool,
    /// The position of the delimiter or line end after it.
    end: usize,
}

/// Fields are short, so this finds all the delimiters in eight bytes at once, not one at a time.
fn split_at_byte<'a>(line: &'a [u8], delimiter: u8, fields: &mut Vec<&'a [u8]>) {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let (words, rest) = line.as_chunks::<8>();
    let mut last = [!delimiter; 8];
    last[..rest.len()].copy_from_slice(rest);
    let mut start = 0;
    for (group, words) in
        words.chunks(8).enumerate().map(|(k, words)| (64 * k, words)).chain([(8 * words.len(), &[last][..])])
    {
        let mut found = 0;
        for (k, &word) in words.iter().enumerate() {
            let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes([delimiter; 8]);
            let top_bit_of_zero_bytes = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
            found |= ((top_bit_of_zero_bytes >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * k);
        }
        while found != 0 {
            let end = group + found.trailing_zeros() as usize;
            fields.push(&line[start..end]);
            (start, found) = (end + 1, found & (found - 1));
        }
    }
    fields.push(&line[start..]);
}

/// `text` with a space on each empty line, which makes it a field. That is how a table of one column shows a missing value.
pub(super) fn with_empty_fields(text: &[u8], newline: u8) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == newline);
    lines
        .flat_map(|line| [if matches!(line, b"\n" | b"\r\n" | b"\r") { b" " } else { &b""[..] }, line])
        .flatten()
        .copied()
        .collect()
}

/// The line ends in `text`, where lines end in `newline`.
pub(super) fn count_lines(text: &[u8], newline: u8) -> usize {
    memchr_iter(newline, text).count()
}

/// A field without the spaces around it.
pub(in crate::io) fn trimmed(field: &[u8]) -> &[u8] {
    match field.trim_ascii() {
        inner if inner.is_ascii() => inner,
        inner => str::from_utf8(inner).map_or(inner, |text| text.trim().as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn records(dialect: Dialect, text: &[u8]) -> Vec<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        let _ = dialect.each_record::<()>(text, |record| {
            records.push(record.fields.iter().map(|field| field.to_vec()).collect());
            ControlFlow::Continue(())
        });
        records
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn ordinary_csv_is_split_as_the_csv_crate_splits_it(text in "[ab,\"\r\n\\\\]{0,16}") {
            let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
            let expected = reader.byte_records().map(|record| Vec::from_iter(record.unwrap().iter().map(Vec::from)));
            let dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape: None };
            prop_assert_eq!(records(dialect, text.as_bytes()), Vec::from_iter(expected));
        }

        #[test]
        fn cutting_at_a_boundary_changes_no_record(
            text in "[a, \t\"\n\\\\]{0,20}",
            length in 0..20_usize,
            delimiter in prop::sample::select(&b", \t"[..]),
            escape in prop::option::of(Just(b'\\')),
        ) {
            let (dialect, text) = (Dialect { delimiter, quote: Some(b'"'), escape }, text.as_bytes());
            let (first, rest) = text.split_at(dialect.boundary(&text[..length.min(text.len())]).end);
            prop_assert_eq!([records(dialect, first), records(dialect, rest)].concat(), records(dialect, text));
        }
    }
}
