//! Dates as numbers: days since 1970-01-01, with the time of day as a fraction.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Timestamp, fmt::strtime};

/// The forms besides ISO 8601 that cannot be read in two ways.
const UNAMBIGUOUS: [&str; 6] = ["%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"];

/// The value of a date in `format` or in an unambiguous form. Times without an offset count as UTC.
pub(in crate::io) fn parse(cell: &[u8], format: Option<&str>) -> Option<f64> {
    let text = str::from_utf8(cell).ok()?;
    let iso = |text: &str| {
        text.parse::<Timestamp>().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
    };
    let month = || (text.len() == 7).then(|| iso(&format!("{text}-01"))).flatten();
    let has_digits = || cell.iter().filter(|byte| byte.is_ascii_digit()).count() >= 5;
    let spelt_out = || has_digits().then(|| UNAMBIGUOUS.iter().find_map(|format| in_format(cell, format))).flatten();
    format.and_then(|format| in_format(cell, format)).or_else(|| iso(text).or_else(month).map(days)).or_else(spelt_out)
}

/// The value of a date in `format`. A month counts as its first day, and a time alone is on day 0.
pub(super) fn in_format(cell: &[u8], format: &str) -> Option<f64> {
    let mut fields = strtime::parse(format, cell).ok()?;
    if fields.month().is_some() && fields.day().is_none() {
        fields.set_day(Some(1)).ok()?;
    }
    let time = match (fields.year(), fields.month(), fields.hour()) {
        (None, None, Some(_)) => jiff::civil::date(1970, 1, 1).to_datetime(fields.to_time().ok()?),
        // `%Y` would take 24 for the year 24.
        _ => fields.to_datetime().ok().filter(|time| time.year() >= 1000)?,
    };
    fields.offset().unwrap_or(Offset::UTC).to_timestamp(time).ok().map(days)
}

fn days(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64() / 86_400.0
}

/// Whether `cell` is a date or a time in some form, such as `01/02/2024`, `5 Jan 24` or `10:30`.
pub(super) fn looks_like_one(cell: &[u8]) -> bool {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    const OTHER_WORDS: [&str; 16] = [
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
        "am",
        "pm",
        "utc",
        "gmt",
        "z",
        "st",
        "nd",
        "rd",
        "th",
    ];
    let text = String::from_utf8_lossy(cell).to_lowercase();
    let words: Vec<&str> = text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect();
    let is_month = |word: &&str| word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word));
    let is_known = |word: &&str| is_month(word) || OTHER_WORDS.iter().any(|other| other.starts_with(word));
    let shaped = match numbers[..] {
        [] => false,
        _ if words.iter().any(is_month) => true,
        [year, month] if year.len() == 4 && month.len() == 2 => words.is_empty() && month <= "12",
        [_, minutes] => text.contains(':') && minutes.len() == 2,
        [a, b, c, ..] => {
            b.len() <= 2 && a.len().min(c.len()) <= 2 && a.len().max(c.len()) <= 4 && a.len() + c.len() > 2
        }
        [_] => false,
    };
    shaped && words.iter().all(is_known)
}

/// The ISO 8601 form of a value, to the millisecond.
pub(in crate::io) fn to_text(days: f64) -> String {
    match Timestamp::from_millisecond((days * 86_400e3).round() as i64).map(|time| Offset::UTC.to_datetime(time)) {
        Ok(time) if days.fract() == 0.0 => time.date().to_string(),
        Ok(time) => time.to_string(),
        Err(_) => days.to_string(),
    }
}
