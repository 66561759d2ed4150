//! Numbers as people write them, and what a file shows of its decimal mark.

use lexical_parse_float::{FromLexicalWithOptions, Options, format::STANDARD};

use crate::io::Decimal;

/// How the numbers of one file are written.
#[derive(Clone)]
pub(super) struct Numbers {
    pub decimal: Decimal,
    /// Marks that could be either decimal or a separator of thousands, for all that the file shows.
    doubtful: &'static [u8],
    options: Options,
}

/// Why a cell is not a number.
pub(in crate::io) enum NotANumber {
    Text,
    Infinite,
    /// It is `1,234` or `1.234`, and nothing settles which mark is decimal.
    Ambiguous,
}

impl Numbers {
    pub fn new(decimal: Decimal) -> Self {
        let mark = if decimal == Decimal::Comma { b',' } else { b'.' };
        let options = Options::builder().decimal_point(mark).build().expect("both marks are valid");
        Self { decimal, doubtful: b"", options }
    }

    /// The style that `cells` show, in a file with this `delimiter`, for a model that `expects_commas` or not.
    pub fn of_file<'a>(cells: impl Iterator<Item = &'a [u8]>, delimiter: u8, expects_commas: bool) -> Self {
        let styles = [Self::new(Decimal::Point), Self::new(Decimal::Comma)];
        let (mut points, mut commas) = (0, 0);
        for cell in cells {
            // Only a cell that one style reads and the other does not, or reads as no fraction, tells them apart.
            let last_mark = cell.iter().rfind(|byte| matches!(byte, b'.' | b','));
            let (count, style) =
                if last_mark == Some(&b'.') { (&mut points, &styles[0]) } else { (&mut commas, &styles[1]) };
            let single = cell.iter().filter(|&byte| Some(byte) == last_mark).count() == 1;
            *count += usize::from(single && !is_ambiguous(cell, b".,") && style.parse(cell).is_ok());
        }
        let doubtful: &[u8] = match (points, commas) {
            (1.., 0) | (0, 1..) => b"",
            // Where commas or spaces separate fields, a point is always decimal.
            _ if commas <= points && !expects_commas && matches!(delimiter, b',' | b' ') => b",",
            _ => b".,",
        };
        Self { doubtful, ..Self::new(if commas > points { Decimal::Comma } else { Decimal::Point }) }
    }

    /// The value of a cell in the plainest form, which nearly all are in.
    #[inline]
    pub fn parse_plain(&self, cell: &[u8]) -> Option<f64> {
        let value = f64::from_lexical_with_options::<STANDARD>(cell, &self.options).ok()?;
        (value.is_finite() && (self.doubtful.is_empty() || !is_ambiguous(cell, self.doubtful))).then_some(value)
    }

    /// The value of a trimmed cell: also with separators of thousands, a typographic minus, or as true and false.
    pub fn parse(&self, cell: &[u8]) -> Result<f64, NotANumber> {
        if let Some(value) = self.parse_plain(cell) {
            return Ok(value);
        }
        if is_ambiguous(cell, self.doubtful) {
            return Err(NotANumber::Ambiguous);
        }
        if let Some(value) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word.as_bytes())) {
            return Ok(value as f64);
        }
        let text = str::from_utf8(cell).map_err(|_| NotANumber::Text)?.replace('\u{2212}', "-");
        let (mark, other) = if self.decimal == Decimal::Comma { (',', '.') } else { ('.', ',') };
        let (whole, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));
        let groups: Vec<&str> = whole.split([other, ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}']).collect();
        let grouped =
            is_leading_group(groups[0].as_bytes()) && groups[1..].iter().all(|group| is_group(group.as_bytes()));
        let plain = if grouped { groups.concat() + fraction } else { text.clone() };
        match f64::from_lexical_with_options::<STANDARD>(plain.as_bytes(), &self.options) {
            Ok(value) if value.is_finite() => Ok(value),
            Ok(value) if value.is_infinite() => Err(NotANumber::Infinite),
            _ => Err(NotANumber::Text),
        }
    }
}

fn is_group(digits: &[u8]) -> bool {
    digits.len() == 3 && digits.iter().all(u8::is_ascii_digit)
}

fn is_leading_group(signed: &[u8]) -> bool {
    let ([b'-' | b'+', digits @ ..] | digits) = signed;
    (1..=3).contains(&digits.len()) && digits[0] != b'0' && digits.iter().all(u8::is_ascii_digit)
}

/// Whether `cell` is like `1,234`, with one of `marks`.
fn is_ambiguous(cell: &[u8], marks: &[u8]) -> bool {
    let Some(at) = cell.len().checked_sub(4) else { return false };
    marks.contains(&cell[at]) && is_group(&cell[at + 1..]) && is_leading_group(&cell[..at])
}
