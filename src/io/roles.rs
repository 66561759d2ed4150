//! Matching a selection to the columns of a table.

use std::collections::HashSet;

use super::Selection;
use super::names::find;
use super::table::{Kind, Table, Want, index_notice};
use crate::{Error, Loss, Result};

/// The part that each used column plays.
pub(super) struct Roles {
    pub features: Vec<Want>,
    pub targets: Vec<Want>,
    pub offset: Option<usize>,
    pub weights: Option<usize>,
    /// For each feature, the level that was named as its baseline.
    pub baselines: Vec<Option<String>>,
    /// The notice that the table's index was left out without being asked.
    pub index_notice: Option<String>,
    /// Whether the user said that the target holds labels.
    pub has_declared_classes: bool,
    /// Whether the only feature stands in for the entries of sparse rows.
    pub has_entries: bool,
}

impl Roles {
    pub fn new(table: &dyn Table, selection: &Selection, file: &str) -> Result<Self> {
        let names = table.names();
        let targets = match (&selection.targets[..], &selection.target_file) {
            ([], None) if table.has_entries() => vec![0],
            ([], None) => {
                return Err(Error::option("target", "must name the column to predict (or give --target-file)"));
            }
            (targets, _) => find_targets(names, targets, file)?,
        };
        let is_chosen = !selection.features.is_empty()
            || !selection.ignore.is_empty()
            || !selection.baselines.is_empty()
            || selection.categorical.iter().any(|name| *name != names[0]);
        if table.has_entries()
            && (is_chosen || targets.contains(&1) || selection.offset.is_some() || selection.weights.is_some())
        {
            let problem = format!("{file} is a LIBSVM file, which has no columns to choose from");
            return Err(Error::input(problem, "pass no flag that names a column: the label is the target"));
        }
        let offset = find(names, selection.offset.iter().map(|offset| &offset.column), file)?.pop();
        let weights = find(names, &selection.weights, file)?.pop();
        let ignored: HashSet<usize> = find(names, &selection.ignore, file)?.into_iter().collect();
        let with_baselines = find(names, selection.baselines.iter().map(|(column, _)| column), file)?;
        let categorical: HashSet<usize> =
            find(names, &selection.categorical, file)?.into_iter().chain(with_baselines.clone()).collect();

        let mut columns = find(names, &selection.features, file)?;
        let is_taken = |column: &usize| targets.contains(column) || [offset, weights].contains(&Some(*column));
        if let Some(&column) = columns.iter().find(|&&column| targets.contains(&column) || weights == Some(column)) {
            return Err(Error::option(
                "features",
                format!("cannot include {:?}, which is the target or the weights", names[column]),
            ));
        }
        let is_settled = |column| !columns.is_empty() || ignored.contains(&column) || is_taken(&column);
        let index_notice = index_notice(table, is_settled);
        if columns.is_empty() {
            let index = table.index_columns();
            columns = (usize::from(table.has_entries())..names.len())
                .filter(|column| !is_taken(column) && !index.contains(column))
                .collect();
        }
        let mut seen = HashSet::new();
        columns.retain(|&column| !ignored.contains(&column) && seen.insert(column));
        if columns.is_empty() {
            let help = match table.index_columns().is_empty() {
                true => "give at least one other column; if the columns are not split rightly, pass --delimiter",
                false => "give at least one other column, or name the index in --features",
            };
            return Err(Error::input(format!("{file} has no column to predict from"), help));
        }
        // A model finds its columns by name, so each name must lead to one.
        find(names, columns.iter().map(|&column| &names[column]), file)?;

        let want = |&column: &usize| {
            Ok(Want { column, kind: if categorical.contains(&column) { Kind::Level } else { table.kind(column)? } })
        };
        let has_classes = targets.len() == 1 && selection.loss.is_none_or(Loss::classifies);
        let numbers = [("target", &targets[..]), ("offset", offset.as_slice()), ("weights", weights.as_slice())];
        for (role, column) in
            numbers.into_iter().flat_map(|(role, columns)| columns.iter().map(move |column| (role, column)))
        {
            let kind = want(column)?.kind;
            if kind != Kind::Number && !(role == "target" && has_classes && kind == Kind::Level) {
                let problem = format!("{file}: the {role} column {:?} does not hold numbers", names[*column]);
                let classes = if role == "target" {
                    "; classes need one target, and the logistic or multinomial loss"
                } else {
                    ""
                };
                return Err(Error::input(problem, format!("choose a column of numbers{classes}")));
            }
        }
        let baseline =
            |column| with_baselines.iter().position(|other| other == column).map(|k| selection.baselines[k].1.clone());
        Ok(Self {
            features: columns.iter().map(want).collect::<Result<_>>()?,
            baselines: columns.iter().map(baseline).collect(),
            targets: targets.iter().map(want).collect::<Result<_>>()?,
            offset,
            weights,
            index_notice,
            has_declared_classes: targets.iter().any(|column| categorical.contains(column)),
            has_entries: table.has_entries(),
        })
    }

    /// The features, then the targets, the offset and the weights.
    pub fn wants(&self) -> Vec<Want> {
        let numbers = self.offset.into_iter().chain(self.weights).map(|column| Want { column, kind: Kind::Number });
        self.features.iter().chain(&self.targets).copied().chain(numbers).collect()
    }
}

/// The columns that `wanted` names. An entry that names none may list several, between commas.
fn find_targets(names: &[String], wanted: &[String], file: &str) -> Result<Vec<usize>> {
    let mut targets = Vec::new();
    for entry in wanted {
        let listed = Vec::from_iter(entry.split(',').map(String::from));
        targets.extend(find(names, [entry], file).or_else(|_| find(names, &listed, file))?);
    }
    let mut seen = HashSet::new();
    targets.retain(|&column| seen.insert(column));
    Ok(targets)
}
