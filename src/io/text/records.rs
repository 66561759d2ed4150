//! Cutting text into blocks of whole records, and records into fields.

use std::ops::ControlFlow;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memrchr2};

/// The delimiter that stands for any run of spaces and tabs.
pub(super) const SPACES: u8 = b' ';

/// Calls `visit` with the offset and the fields of each record that is not an empty line.
pub(super) fn each_record<B>(
    text: &[u8],
    delimiter: u8,
    mut visit: impl FnMut(usize, &[&[u8]]) -> ControlFlow<B>,
) -> ControlFlow<B> {
    if memchr(b'"', text).is_some() {
        return each_quoted_record(text, delimiter, visit);
    }
    let (mut start, mut fields) = (0, Vec::new());
    for end in memchr2_iter(b'\n', b'\r', text).chain([text.len()]) {
        let line = &text[start..end];
        fields.clear();
        if delimiter == SPACES {
            fields.extend(line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()));
        } else if !line.is_empty() {
            split(line, delimiter, &mut fields);
        }
        if !fields.is_empty() {
            visit(start, &fields)?;
        }
        start = end + 1;
    }
    ControlFlow::Continue(())
}

/// Fields are short, so this finds all the delimiters in eight bytes at once, not one at a time.
fn split<'a>(line: &'a [u8], delimiter: u8, fields: &mut Vec<&'a [u8]>) {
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

fn each_quoted_record<B>(
    text: &[u8],
    delimiter: u8,
    mut visit: impl FnMut(usize, &[&[u8]]) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text);
    let mut record = csv::ByteRecord::new();
    while reader.read_byte_record(&mut record).expect("a flexible reader of bytes in memory cannot fail") {
        let from = record.position().map_or(0, |position| position.byte() as usize);
        let start = from + text[from..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
        let fields: Vec<&[u8]> = record.iter().filter(|field| delimiter != SPACES || !field.is_empty()).collect();
        if !fields.is_empty() {
            visit(start, &fields)?;
        }
    }
    ControlFlow::Continue(())
}

/// How far `text`, which starts at a record, consists of whole records.
pub(super) struct Boundary {
    pub end: usize,
    /// A quote that is still open where the text ends.
    pub open_quote: Option<usize>,
    /// A quote that took in line ends and then did not close at the end of a field: a stray one.
    pub stray_quote: Option<usize>,
}

pub(super) fn boundary(text: &[u8], delimiter: u8) -> Boundary {
    let mut found = Boundary { end: 0, open_quote: None, stray_quote: None };
    let separates = |byte: u8| matches!(byte, b'\n' | b'\r') || byte == delimiter;
    let (mut quotes, mut from) = (memchr_iter(b'"', text).peekable(), 0);
    loop {
        let quote = quotes.next();
        if let Some(line_end) = memrchr2(b'\n', b'\r', &text[from..quote.unwrap_or(text.len())]) {
            found.end = from + line_end + 1;
        }
        let Some(open) = quote else { return found };
        from = open + 1;
        // A quote inside a field, as in 5'10", is an ordinary character.
        if open > 0 && !separates(text[open - 1]) {
            continue;
        }
        let close = loop {
            match quotes.next() {
                None => return Boundary { open_quote: Some(open), ..found },
                Some(quote) if quotes.next_if_eq(&(quote + 1)).is_none() => break quote,
                Some(_doubled) => {}
            }
        };
        from = close + 1;
        if text.get(from).is_some_and(|&next| !separates(next)) && memchr2(b'\n', b'\r', &text[open..close]).is_some() {
            return Boundary { stray_quote: Some(open), ..found };
        }
    }
}

/// The length of the first record of `text`, with its line end.
pub(super) fn first_record_length(text: &[u8], delimiter: u8) -> usize {
    let next =
        each_record(
            text,
            delimiter,
            |offset, _| if offset > 0 { ControlFlow::Break(offset) } else { ControlFlow::Continue(()) },
        );
    let record = &text[..next.break_value().unwrap_or(text.len())];
    let end = record.iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')).map_or(0, |last| last + 1);
    record.len().min(end + if record[end..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// `text` with an empty field on each empty line. That is how a table of one column shows a gap.
pub(super) fn with_empty_fields(text: &[u8], newline: u8) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == newline);
    lines
        .flat_map(|line| [if matches!(line, b"\n" | b"\r\n" | b"\r") { b"\"\"" } else { &b""[..] }, line])
        .flatten()
        .copied()
        .collect()
}

/// The line ends in `text`, where lines end in `newline`.
pub(super) fn count_lines(text: &[u8], newline: u8) -> usize {
    memchr_iter(newline, text).count()
}

/// A field without the spaces around it, or the quotes that those spaces hid.
pub(super) fn trimmed(field: &[u8]) -> &[u8] {
    let inner = match field.trim_ascii() {
        [b'"', inner @ .., b'"'] if field[0] != b'"' => inner.trim_ascii(),
        inner => inner,
    };
    match inner.is_ascii() {
        true => inner,
        false => str::from_utf8(inner).map_or(inner, |text| text.trim().as_bytes()),
    }
}
