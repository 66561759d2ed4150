//! The levels of a text column, and the features that they become.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::names::{tidy, with_plain_spaces};
use super::store::Store;
use crate::data::Encoding;
use crate::{Error, Result};

/// The most levels that a column may have.
const MAX_LEVELS: usize = 100_000;

/// The level that gaps become, when they are filled.
pub(super) const MISSING: &str = "(missing)";

/// The level that `text` spells. Spaces around it, the kind of those in it, its Unicode form and the `.0` that a whole
/// number gains in a column of floats make no difference.
pub(super) fn canonical(text: &str) -> String {
    // Full-width and half-width letters are the ordinary ones. Other compatibility forms, such as ², are not.
    let narrowed =
        text.chars().flat_map(|c| if ('\u{ff00}'..='\u{ffef}').contains(&c) { c.nfkc().collect() } else { vec![c] });
    let level =
        if text.is_ascii() { text.trim().to_owned() } else { tidy(&with_plain_spaces(&narrowed.collect::<String>())) };
    match level.split_once(['.', ',']) {
        Some((whole, "0" | "00")) if whole.parse::<i64>().is_ok() => whole.to_owned(),
        _ => level,
    }
}

/// The form that a `level` shares with those that differ from it only in case or a final full stop.
fn loose(level: &str) -> String {
    with_plain_spaces(level).trim_end_matches('.').to_lowercase()
}

/// Finds a known level that new data spells in another way: `High.` for `high`, or `1` for `true`.
pub(super) struct Spellings(HashMap<String, Option<usize>>);

impl Spellings {
    /// Takes each known level with its position.
    pub fn new<'a>(levels: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let mut positions = HashMap::new();
        for (level, position) in levels {
            positions.entry(Self::key(level)).and_modify(|shared| *shared = None).or_insert(Some(position));
        }
        Self(positions)
    }

    /// The position of the level that `text` is a spelling of, if there is just one.
    pub fn find(&self, text: &str) -> Option<usize> {
        *self.0.get(&Self::key(text))?
    }

    fn key(level: &str) -> String {
        let key = loose(level);
        key.parse::<bool>().map_or(key, |truth| u8::from(truth).to_string())
    }
}

/// Numbers the levels of one column as they appear.
pub(super) struct Levels {
    column: String,
    codes: HashMap<String, usize>,
    /// For each code, the rows of the fit that have it.
    pub counts: Vec<usize>,
}

impl Levels {
    pub fn new(column: &str) -> Self {
        Self { column: column.into(), codes: HashMap::new(), counts: Vec::new() }
    }

    pub fn code(&mut self, text: &str) -> Result<f64> {
        let next = self.codes.len();
        match *self.codes.entry(canonical(text)).or_insert(next) {
            MAX_LEVELS => Err(self.too_many(format!("more than {MAX_LEVELS} levels"))),
            code => {
                self.counts.resize(self.codes.len(), 0);
                Ok(code as f64)
            }
        }
    }

    fn too_many(&self, how_many: String) -> Error {
        let problem = format!("column {:?} has {how_many}, so it names rows rather than groups them", self.column);
        Error::input(problem, format!("pass --ignore {}, unless it is the target", self.column))
    }

    /// The levels that occur: by value if all are numbers, and otherwise by code point.
    fn sorted(&self) -> Vec<&String> {
        let mut levels: Vec<&String> =
            self.codes.iter().filter(|&(_, &code)| self.counts[code] > 0).map(|(level, _)| level).collect();
        levels.sort();
        let value = |level: &str| if level == MISSING { Ok(f64::INFINITY) } else { level.parse::<f64>() };
        if levels.iter().all(|level| value(level).is_ok()) {
            levels.sort_by(|a, b| value(a).unwrap_or_default().total_cmp(&value(b).unwrap_or_default()));
        } else {
            levels.sort_by_key(|&level| level == MISSING);
        }
        levels
    }

    /// The classes that occur in `targets`, each of which is replaced by its position among them.
    pub fn into_classes(self, targets: &mut Store<f64>, notices: &mut Vec<String>) -> Result<Vec<String>> {
        let (classes, mut positions) = (self.sorted(), vec![0.0; self.codes.len()]);
        classes.iter().enumerate().for_each(|(position, &class)| positions[self.codes[class]] = position as f64);
        targets.update(1, |targets| targets.iter_mut().for_each(|target| *target = positions[*target as usize]))?;
        notices.extend(self.near_twins(&classes));
        Ok(classes.into_iter().cloned().collect())
    }

    fn near_twins(&self, levels: &[&String]) -> Option<String> {
        let mut by_case = HashMap::new();
        let (first, second) = levels.iter().find_map(|level| Some((by_case.insert(loose(level), level)?, level)))?;
        Some(format!(
            "column {:?} has levels that differ only in case or a full stop, such as {first:?} and {second:?}",
            self.column
        ))
    }

    /// The encoding of the levels that occur, and for each code the feature that it sets.
    pub fn encode(
        &self,
        baseline: Option<&str>,
        all_levels: bool,
        notices: &mut Vec<String>,
    ) -> Result<(Encoding, Vec<Option<usize>>)> {
        let (rows, mut levels) = (self.counts.iter().sum::<usize>(), self.sorted());
        if levels.len() > 10 && levels.len() > rows / 2 {
            return Err(self.too_many(format!("{} levels in {rows} rows", levels.len())));
        }
        notices.extend(self.near_twins(&levels));
        let baseline = match baseline.map(canonical) {
            Some(wanted) => Some(levels.iter().position(|&level| *level == wanted).ok_or_else(|| {
                let known: Vec<_> = levels.iter().take(12).collect();
                Error::input(
                    format!("column {:?} has no level {wanted:?}", self.column),
                    format!("its levels include {known:?}"),
                )
            })?),
            // A lone level keeps its feature, and is then reported as constant.
            None => (!all_levels && levels.len() > 1).then_some(0),
        };
        let baseline = baseline.map(|position| levels.remove(position).clone());

        let mut features = vec![None; self.codes.len()];
        levels.iter().enumerate().for_each(|(feature, &level)| features[self.codes[level]] = Some(feature));
        Ok((Encoding::Category { baseline, levels: levels.into_iter().cloned().collect() }, features))
    }
}
