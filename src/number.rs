//! Numbers for people to read.

/// The number nearest to `value` that has this many significant digits.
pub(crate) fn to_digits(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// `value` to six significant digits.
pub(crate) fn rounded(value: f64) -> String {
    let rounded = to_digits(value, 6);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        format!("{}", rounded + 0.0)
    } else {
        format!("{rounded:e}")
    }
}
