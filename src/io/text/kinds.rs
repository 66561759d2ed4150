//! What each column holds, judged by the sample of its [`Layout`].

use std::collections::HashSet;

use super::dates;
use super::layout::{Layout, Row};
use crate::io::table::Kind;

/// Why a column cannot be a feature as it is written.
pub(super) enum Unusable {
    Date,
    Decorated,
}

impl Layout {
    /// What most of a column's cells are. The others become errors when they are read, so that one
    /// slip never turns a column of numbers into levels.
    pub fn kind(&self, column: usize) -> Result<Kind, (Unusable, &Row)> {
        let present: Vec<&Row> = self.sample.iter().filter(|row| !self.cells.is_missing(row.cell(column))).collect();
        let format = self.cells.date_format.as_deref();
        let is_in_format = |format| present.iter().all(|row| dates::in_format(row.cell(column), format).is_some());
        if !present.is_empty() && format.is_some_and(is_in_format) {
            return Ok(Kind::Date);
        }
        let is_number = |row: &&Row| self.cells.is_number(row.cell(column));
        let (numbers, words): (Vec<&Row>, Vec<&Row>) = present.into_iter().partition(is_number);
        let distinct = |rows: &[&Row]| rows.iter().map(|row| row.cell(column)).collect::<HashSet<_>>().len();
        if words.len() <= numbers.len() {
            return Ok(Kind::Number);
        }
        let most = |test: &dyn Fn(&[u8]) -> bool| {
            let mut passing = words.iter().filter(|row| test(row.cell(column)));
            let first = *passing.next()?;
            (2 * (passing.count() + 1) > words.len()).then_some(first)
        };
        if most(&|cell| dates::parse(cell, format).is_some()).is_some() {
            Ok(Kind::Date)
        } else if let Some(row) = most(&dates::looks_like_one) {
            Err((Unusable::Date, row))
        } else if let Some(row) = most(&|cell| is_decorated_number(&String::from_utf8_lossy(cell))) {
            Err((Unusable::Decorated, row))
        } else if let Some(row) =
            most(&is_quantity).filter(|_| distinct(&words) > 20 || most(&|cell| cell.contains(&b'.')).is_some())
        {
            // A few whole numbers with letters, such as 4G or 2nd, are names.
            Err((Unusable::Decorated, row))
        } else {
            Ok(if distinct(&numbers) > distinct(&words) { Kind::Number } else { Kind::Level })
        }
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
