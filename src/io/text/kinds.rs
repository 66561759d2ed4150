//! What a column of text holds, judged by a sample of it.

use std::collections::HashSet;

use super::dates;
use super::values::{Notation, Problem};
use crate::io::table::Kind;

/// Up to this many whole numbers with letters, such as 4G or 2nd, are names rather than quantities.
const MAX_NUMBERED_NAMES: usize = 20;

/// A cell of the sample, after its position there.
type Sampled<'a> = (usize, &'a [u8]);

impl Notation {
    /// What most of the trimmed cells of a column's `sample` are. The others become errors when they are read, so
    /// that one slip never turns a column of numbers into levels. If the column cannot be a feature as it is
    /// written, this gives the position of a cell that shows why.
    pub fn kind(&self, sample: &[&[u8]]) -> Result<Kind, (usize, Problem)> {
        let present = Vec::from_iter(sample.iter().copied().enumerate().filter(|(_, cell)| !self.is_missing(cell)));
        let format = self.date_format.as_deref();
        let is_in_format = |format| present.iter().all(|(_, cell)| dates::in_format(cell, format).is_some());
        if !present.is_empty() && format.is_some_and(is_in_format) {
            return Ok(Kind::Date);
        }
        let (numbers, words): (Vec<Sampled<'_>>, Vec<Sampled<'_>>) =
            present.into_iter().partition(|(_, cell)| self.is_number(cell));
        let distinct = |cells: &[Sampled<'_>]| cells.iter().map(|(_, cell)| cell).collect::<HashSet<_>>().len();
        if words.len() <= numbers.len() {
            return Ok(Kind::Number);
        }
        // The position of the first word that passes a test, if most of them do.
        let most = |test: &dyn Fn(&[u8]) -> bool| {
            let mut passing = words.iter().filter(|(_, cell)| test(cell));
            let first = passing.next()?.0;
            (2 * (passing.count() + 1) > words.len()).then_some(first)
        };
        let is_date = |cell: &[u8]| dates::parse(cell, format).is_some();
        let is_time = |cell: &[u8]| dates::parse_time(cell).is_some();
        if most(&is_date).is_some() {
            Ok(Kind::Date)
        } else if most(&is_time).is_some() {
            Ok(Kind::Time)
        } else if most(&dates::looks_like_one).is_some() {
            let is_duration = most(&dates::looks_like_time).is_some();
            let is_readable = |cell| if is_duration { is_time(cell) } else { is_date(cell) };
            let (position, _) = words.iter().find(|(_, cell)| !is_readable(cell)).expect("most cannot be read");
            Err((*position, if is_duration { Problem::Time } else { Problem::Date }))
        } else if let Some(position) = most(&|cell| is_decorated_number(&String::from_utf8_lossy(cell))) {
            Err((position, Problem::Decorated))
        } else if let Some(position) = most(&is_quantity)
            && (distinct(&words) > MAX_NUMBERED_NAMES || most(&|cell| cell.contains(&b'.')).is_some())
        {
            Err((position, Problem::Decorated))
        } else {
            Ok(if distinct(&numbers) > distinct(&words) { Kind::Number } else { Kind::Level })
        }
    }

    /// The same for a column that its file declares to be text, which holds levels unless some value shows otherwise.
    pub fn kind_of_strings(&self, sample: &[&[u8]]) -> Result<Kind, (usize, Problem)> {
        if sample.iter().all(|cell| self.is_missing(cell)) { Ok(Kind::Level) } else { self.kind(sample) }
    }
}

/// Whether `text` is a number with a currency's symbol, a percent sign, brackets or the wrong marks.
fn is_decorated_number(text: &str) -> bool {
    let core = text.trim_matches(|c: char| c.is_whitespace() || "$€£¥₹%()+-".contains(c));
    core.starts_with(|c: char| c.is_ascii_digit())
        && core.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c))
}

/// Whether `cell` is a number with a unit after it, or a currency's code before it.
fn is_quantity(cell: &[u8]) -> bool {
    let text = String::from_utf8_lossy(cell);
    let after_code = text.trim_start_matches(|c: char| c.is_ascii_uppercase());
    let has_code = text.len() - after_code.len() <= 3 && after_code.starts_with([' ', '$']);
    is_decorated_number(if has_code {
        after_code
    } else {
        text.trim_end_matches(|c: char| c.is_alphabetic() || "°/²³".contains(c))
    })
}
