//! Writing to the terminal. Nothing here panics on a closed pipe, and no text can control the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};

/// `text` with its control characters spelt out.
pub fn printable(text: impl Display) -> String {
    let is_control = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string().chars().map(|c| if is_control(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// One labelled line on standard error.
pub fn say(label: &str, text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{label}: {}", printable(text));
}

pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// A table whose first `text_columns` are aligned left, and the rest right.
pub fn table(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(printable)));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

/// A duration to three digits, in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

/// `text` for a CSV cell, with an apostrophe before anything that a spreadsheet would run as a formula.
pub fn spreadsheet_safe(text: &str) -> std::borrow::Cow<'_, str> {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    let is_number = || text.trim().replacen(',', ".", 1).parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number() { format!("'{text}").into() } else { text.into() }
}
