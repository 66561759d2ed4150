//! Finding columns by the names that people type.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use crate::data::Schema;
use crate::{Error, Result};

/// `text` without surrounding spaces, in the composed Unicode form.
pub(super) fn tidy(text: &str) -> String {
    text.trim().nfc().collect()
}

/// The form in which names are compared.
pub(super) fn folded(name: &str) -> String {
    with_plain_spaces(&tidy(name)).to_lowercase()
}

/// `text` with ordinary spaces for the no-break ones, and without the invisible characters that copying leaves in it.
pub(super) fn with_plain_spaces(text: &str) -> String {
    let visible = text.chars().filter(|c| !matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'));
    visible.map(|c| if c.is_whitespace() && !c.is_ascii() { ' ' } else { c }).collect()
}

/// The position in `names` of each of `wanted`. An exact match beats one that differs in case.
pub(super) fn find<'a>(
    names: &[String],
    wanted: impl IntoIterator<Item = &'a String>,
    file: &str,
) -> Result<Vec<usize>> {
    let mut wanted = wanted.into_iter().peekable();
    let mut positions: HashMap<String, Vec<usize>> = HashMap::new();
    if wanted.peek().is_some() {
        names.iter().enumerate().for_each(|(position, name)| positions.entry(folded(name)).or_default().push(position));
    }
    let one = |name: &String| {
        let alike = positions.get(&folded(name)).ok_or_else(|| unknown(names, name, file))?;
        let exact: Vec<usize> = alike.iter().copied().filter(|&position| names[position] == tidy(name)).collect();
        match if exact.is_empty() { &alike[..] } else { &exact[..] } {
            &[position] => Ok(position),
            several => {
                let problem =
                    format!("{file}: columns {} and {} are both called {name:?}", several[0] + 1, several[1] + 1);
                Err(Error::input(problem, "rename one of them"))
            }
        }
    };
    wanted.map(one).collect()
}

fn unknown(names: &[String], name: &str, file: &str) -> Error {
    let key = folded(name);
    let closest = names
        .iter()
        .map(|other| (strsim::jaro_winkler(&key, &folded(other)), other))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let shown: Vec<String> = names.iter().take(12).map(|name| format!("{name:.40}")).collect();
    let list = format!("{}{}", shown.join(", "), if names.len() > shown.len() { ", ..." } else { "" });
    let help = match closest {
        _ if names.iter().all(|name| Schema::is_default_name(name)) => {
            format!(
                "no header was found, so the columns are {list}; if the first row of a text file names them, pass --header"
            )
        }
        _ if Schema::is_default_name(&key) => {
            format!("the columns are {list}; if that row is data, pass --no-header; if it only numbers them, --header")
        }
        Some((likeness, other)) if likeness > 0.8 => format!("did you mean {other:?}?"),
        _ => format!("the columns are {list}; if those are not the names, see --delimiter and --skip-lines"),
    };
    Error::input(format!("{file} has no column {name:?}"), help)
}
