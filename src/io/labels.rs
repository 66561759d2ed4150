//! Matching the labels of new data to the classes of a model.

use super::levels::{Spellings, canonical};
use crate::data::find_class;
use crate::{Error, Result};

/// The classes that a message lists.
const LISTED_CLASSES: usize = 12;

/// Numbers labels as [`Model::class_number`](crate::Model::class_number) does, and keeps count of what it met.
pub(super) struct Labels<'m> {
    classes: &'m [String],
    spellings: Spellings,
    /// The rows of each class, and last those of no class.
    counts: Vec<usize>,
    /// A label that is no class.
    unknown: Option<String>,
    /// A label that is a class spelt in another way, and that class.
    respelt: Option<(String, usize)>,
}

impl<'m> Labels<'m> {
    pub fn new(classes: &'m [String]) -> Self {
        let spellings = Spellings::new(classes.iter().map(String::as_str).zip(0..));
        Self { classes, spellings, counts: vec![0; classes.len() + 1], unknown: None, respelt: None }
    }

    /// The position of `label` among the classes, or their number if it is none of them.
    pub fn position(&mut self, label: &str) -> usize {
        let as_written = self.classes.iter().position(|class| class == label.trim());
        let label = canonical(label);
        if let Some(class) = as_written.or_else(|| find_class(self.classes, &label)) {
            class
        } else if let Some(class) = self.spellings.find(&label) {
            self.respelt.get_or_insert((label, class));
            class
        } else {
            self.unknown.get_or_insert(label);
            self.classes.len()
        }
    }

    /// Counts so many `rows` of the class at `position`.
    pub fn count(&mut self, position: usize, rows: usize) {
        self.counts[position] += rows;
    }

    /// The notices for the rows counted.
    ///
    /// A new class is a prediction that the model cannot get right. But if over a quarter of the rows have one while
    /// some class of the model never occurs, the classes have been renamed, and that is an error.
    pub fn finish(self) -> Result<Vec<String>> {
        let (&unknown_rows, known) = self.counts.split_last().expect("there is a count of unknown labels");
        let rows: usize = self.counts.iter().sum();
        let listed = &self.classes[..self.classes.len().min(LISTED_CLASSES)];
        let example = self.unknown.unwrap_or_default();
        if 4 * unknown_rows > rows && known.contains(&0) {
            return Err(Error::input(
                format!(
                    "{unknown_rows} of {rows} rows have a label that is no class of the model, such as {example:?}"
                ),
                format!("spell the labels as in training, or remove those rows; the classes include {listed:?}"),
            ));
        }
        let respelt = self.respelt.map(|(label, class)| {
            format!("labels such as {label:?} were matched to classes such as {:?}", self.classes[class])
        });
        let unknown = (unknown_rows > 0).then(|| {
            format!(
                "{unknown_rows} rows count as wrong, because their class is unknown to the model, whose own include {listed:?}"
            )
        });
        Ok(respelt.into_iter().chain(unknown).collect())
    }
}
