//! Dates as numbers: days since 1970-01-01, with the time of day as a fraction.

use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use jiff::{Timestamp, fmt::strtime};

/// The forms besides ISO 8601 that cannot be read in two ways.
const UNAMBIGUOUS: [&str; 8] = [
    "%Y/%m/%d",
    "%Y/%m/%d %H:%M",
    "%Y/%m/%d %H:%M:%S%.f",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
/// The forms of a time of day.
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M %p", "%I:%M:%S %p"];
/// What may stand between the day, the month and the year.
const SEPARATORS: [u8; 3] = *b"/-.";
const SECONDS_PER_DAY: f64 = 86_400.0;

/// The value of a date in `format` or in an unambiguous form. Times without an offset count as UTC.
pub(in crate::io) fn parse(cell: &[u8], format: Option<&str>) -> Option<f64> {
    let text = str::from_utf8(cell).ok()?;
    let iso = |text: &str| {
        text.parse::<Timestamp>().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
    };
    let month = || (text.len() == 7).then(|| iso(&format!("{text}-01"))).flatten();
    let other_form = || {
        let mut formats = format.into_iter().chain(UNAMBIGUOUS);
        formats.find_map(|format| in_format(cell, format).or_else(|| with_other_separators(cell, format)))
    };
    let has_digits = || cell.iter().filter(|byte| byte.is_ascii_digit()).count() >= 4;
    let as_given = format.and_then(|format| in_format(cell, format));
    as_given.or_else(|| iso(text).or_else(month).map(days)).or_else(|| has_digits().then(other_form).flatten())
}

/// The value of a date that differs from `format` in its two separators alone, as `31-01-2024` does from `%d/%m/%Y`.
fn with_other_separators(cell: &[u8], format: &str) -> Option<f64> {
    let wanted = format.bytes().find(|byte| SEPARATORS.contains(byte))?;
    let mut changed = cell.to_vec();
    let mut separators = changed.iter_mut().filter(|byte| SEPARATORS.contains(byte));
    *separators.next()? = wanted;
    *separators.next()? = wanted;
    in_format(&changed, format)
}

/// The value of a time of day, as a fraction of the day.
pub(in crate::io) fn parse_time(cell: &[u8]) -> Option<f64> {
    let formats = if cell.contains(&b':') { &TIMES[..] } else { &[] };
    let time = formats.iter().find_map(|format| strtime::parse(format, cell).ok()?.to_time().ok())?;
    Some(time.duration_since(Time::midnight()).as_secs_f64() / SECONDS_PER_DAY)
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
    time.as_duration().as_secs_f64() / SECONDS_PER_DAY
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

/// Whether `cell` has the shape of a time or a duration, such as `25:30`, with no date.
pub(super) fn looks_like_time(cell: &[u8]) -> bool {
    cell.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b':')
}

/// The ISO 8601 form of a time of day, to the millisecond.
pub(in crate::io) fn time_to_text(fraction: f64) -> String {
    let milliseconds = (fraction * SECONDS_PER_DAY * 1e3).round() as i64;
    Time::midnight().wrapping_add(jiff::SignedDuration::from_millis(milliseconds)).to_string()
}

/// The ISO 8601 form of a value, to the millisecond.
pub(in crate::io) fn to_text(days: f64) -> String {
    match Timestamp::from_millisecond((days * 86_400e3).round() as i64).map(|time| Offset::UTC.to_datetime(time)) {
        Ok(time) if days.fract() == 0.0 => time.date().to_string(),
        Ok(time) => time.to_string(),
        Err(_) => days.to_string(),
    }
}
