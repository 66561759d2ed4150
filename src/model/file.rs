//! The model file: versioned JSON, described in `docs/model-format.md`.

use std::io::{BufRead, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Model, StoredFeatures};
use crate::data::{Column, Conventions, Encoding, MAX_OUTPUTS, MAX_SPARSE_COLUMNS, Occupied, Offset, Schema};
use crate::problem::Loss;
use crate::{Error, Result, atomic};

const FORMAT: &str = "downslope-model";
const VERSION: u32 = 3;

/// The fields that every version has.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

/// Version 1 is the part of this that one target of the squared loss needs.
#[derive(Serialize, Deserialize)]
struct File {
    format: String,
    version: u32,
    loss: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    loss_parameter: Option<f64>,
    target: Each<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    classes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offset: Option<Offset>,
    intercept: Each<f64>,
    conventions: Conventions,
    columns: Vec<SavedColumn>,
}

/// A list, or its only entry.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a value or a list of them")]
enum Each<T> {
    One(T),
    Several(Vec<T>),
}

impl<T> Each<T> {
    fn of(mut values: Vec<T>) -> Self {
        if values.len() == 1 { Self::One(values.remove(0)) } else { Self::Several(values) }
    }

    fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(value) => vec![value],
            Self::Several(values) => values,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum SavedColumn {
    Number(Feature),
    Date(Feature),
    Time(Feature),
    Category { name: String, baseline: Option<String>, levels: Vec<Feature> },
    Entries(Box<Entries>),
}

/// There may be millions, so they are kept in plain lists, without those that are 0 in all three.
#[derive(Serialize, Deserialize)]
struct Entries {
    name: String,
    base: Option<usize>,
    count: usize,
    positions: Vec<usize>,
    /// A list for each output.
    coefficients: Vec<Vec<f64>>,
    means: Vec<f64>,
    deviations: Vec<f64>,
}

impl Entries {
    fn of(stored: &StoredFeatures, name: &str, base: Option<usize>, count: usize) -> Self {
        let used = Vec::from_iter(stored.used());
        let pick = |list: &[f64]| used.iter().map(|&position| list[position]).collect();
        Self {
            name: name.into(),
            base,
            count,
            positions: used.iter().map(|&position| stored.occupied.column(position)).collect(),
            coefficients: stored.outputs().map(pick).collect(),
            means: pick(&stored.means),
            deviations: pick(&stored.deviations),
        }
    }

    /// Its lists as a model of so many `outputs` stores them, unless they do not fit together.
    fn to_stored(&self, outputs: usize) -> Option<StoredFeatures> {
        let mut lists = self.coefficients.iter().chain([&self.means, &self.deviations]);
        let mut order = Vec::from_iter(0..self.positions.len());
        order.sort_by_key(|&entry| self.positions[entry]);
        let mut positions = Vec::from_iter(order.iter().map(|&entry| self.positions[entry]));
        let fits = (1..=MAX_SPARSE_COLUMNS).contains(&self.count)
            && self.coefficients.len() == outputs
            && outputs <= MAX_OUTPUTS
            && self.base.is_none_or(|base| base <= 1)
            && positions.is_sorted_by(|a, b| a < b)
            && positions.last().is_none_or(|&last| last < self.count)
            && lists.all(|list| list.len() == positions.len());
        // A model stores at least one feature, if only as zeros.
        positions.resize(order.len().max(1), 0);
        let sorted = |list: &Vec<f64>| match order.is_empty() {
            true => vec![0.0],
            false => order.iter().map(|&entry| list[entry]).collect(),
        };
        fits.then(|| StoredFeatures {
            occupied: Occupied::new(positions, self.count),
            coefficients: self.coefficients.iter().flat_map(sorted).collect(),
            means: sorted(&self.means),
            deviations: sorted(&self.deviations),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Feature {
    name: String,
    coefficient: Each<f64>,
    mean: f64,
    deviation: f64,
}

impl Model {
    /// Writes the model as JSON. A file at `path` is replaced only once the new one is whole.
    ///
    /// # Errors
    /// [`Error::Io`] if it cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        atomic::write_file(path.as_ref(), |out| writeln!(out, "{}", self.to_json()))
    }

    /// What [`save`](Self::save) writes.
    pub fn to_json(&self) -> String {
        let mut indices = 0..;
        let mut feature = |name: &String| {
            let j = indices.next().expect("the range has no end");
            Feature {
                name: name.clone(),
                coefficient: Each::of(self.stored.outputs().map(|output| output[j]).collect()),
                mean: self.stored.means[j],
                deviation: self.stored.deviations[j],
            }
        };
        let column = |Column { name, encoding }: &Column| match encoding {
            Encoding::Number => SavedColumn::Number(feature(name)),
            Encoding::Date => SavedColumn::Date(feature(name)),
            Encoding::Time => SavedColumn::Time(feature(name)),
            Encoding::Category { baseline, levels } => SavedColumn::Category {
                name: name.clone(),
                baseline: baseline.clone(),
                levels: levels.iter().map(&mut feature).collect(),
            },
            Encoding::Entries { base, count } => {
                SavedColumn::Entries(Box::new(Entries::of(&self.stored, name, *base, *count)))
            }
        };
        let file = File {
            format: FORMAT.into(),
            version: VERSION,
            loss: self.loss.name().into(),
            loss_parameter: self.loss.parameter().map(|(_, value)| value),
            target: Each::of(self.schema.targets.clone()),
            classes: self.schema.classes.clone(),
            offset: self.schema.offset.clone(),
            intercept: Each::of(self.intercepts.clone()),
            conventions: self.schema.conventions.clone(),
            columns: self.schema.columns.iter().map(column).collect(),
        };
        if self.schema.has_entries() { serde_json::to_string(&file) } else { serde_json::to_string_pretty(&file) }
            .expect("every key is a string")
    }

    /// Reads a model that [`save`](Self::save) wrote, in this release or an earlier one.
    ///
    /// # Errors
    /// If the file cannot be read, is not a model, or comes from a later release.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut file = std::io::BufReader::new(std::fs::File::open(path).map_err(Error::reading(path))?);
        // A huge file of something else is refused at its first byte.
        let mut json = Vec::from(file.fill_buf().map_err(Error::reading(path))?);
        if json.trim_ascii_start().first().is_none_or(|&byte| byte == b'{') {
            file.consume(json.len());
            file.read_to_end(&mut json).map_err(Error::reading(path))?;
        }
        Self::parse(&path.display().to_string(), &json)
    }

    /// Reads what [`to_json`](Self::to_json) gave.
    ///
    /// # Errors
    /// As [`load`](Self::load).
    pub fn from_json(json: &str) -> Result<Self> {
        Self::parse("the text", json.as_bytes())
    }

    fn parse(name: &str, json: &[u8]) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::input(
                format!("{name} is not a downslope model: {cause}"),
                "give a file that `downslope train -o` wrote",
            )
        };
        let check = |format: &str, version: u32| {
            if format != FORMAT {
                return Err(invalid(&format_args!("its format is {format:?}")));
            }
            let problem = format!("{name} has format version {version}; this release reads 1 to {VERSION}");
            if (1..=VERSION).contains(&version) { Ok(()) } else { Err(Error::input(problem, "upgrade downslope")) }
        };
        let file: File = serde_json::from_slice(json).or_else(|cause| {
            // A later version may be laid out in any way.
            let header = serde_json::from_slice(json).map(|Header { format, version }| check(&format, version));
            header.unwrap_or(Ok(())).and(Err(invalid(&cause)))
        })?;
        check(&file.format, file.version)?;

        let mut entries = None;
        let (mut coefficients, mut means, mut deviations) = (Vec::new(), Vec::new(), Vec::new());
        let mut keep = |feature: Feature| {
            coefficients.push(feature.coefficient.into_vec());
            means.push(feature.mean);
            deviations.push(feature.deviation);
            feature.name
        };
        let column = |saved| match saved {
            SavedColumn::Number(feature) => Column { name: keep(feature), encoding: Encoding::Number },
            SavedColumn::Date(feature) => Column { name: keep(feature), encoding: Encoding::Date },
            SavedColumn::Time(feature) => Column { name: keep(feature), encoding: Encoding::Time },
            SavedColumn::Category { name, baseline, levels } => Column {
                name,
                encoding: Encoding::Category { baseline, levels: levels.into_iter().map(&mut keep).collect() },
            },
            SavedColumn::Entries(saved) => {
                let saved = entries.insert(saved);
                Column {
                    name: saved.name.clone(),
                    encoding: Encoding::Entries { base: saved.base, count: saved.count },
                }
            }
        };
        let schema = Schema {
            targets: file.target.into_vec(),
            classes: file.classes,
            offset: file.offset,
            columns: file.columns.into_iter().map(column).collect(),
            conventions: file.conventions,
        };
        let intercepts = file.intercept.into_vec();
        if coefficients.iter().any(|of_feature| of_feature.len() != intercepts.len()) {
            return Err(invalid(&"a feature has another number of coefficients than there are intercepts"));
        }
        let coefficients =
            (0..intercepts.len()).flat_map(|k| coefficients.iter().map(move |of_feature| of_feature[k])).collect();
        let stored = match entries {
            Some(saved) => saved
                .to_stored(intercepts.len())
                .ok_or_else(|| invalid(&"the lists of its entries do not fit together"))?,
            None => StoredFeatures { occupied: Occupied::default(), coefficients, means, deviations },
        };
        let loss = Loss::named(&file.loss, file.loss_parameter).map_err(|cause| invalid(&cause))?;
        Self::of_stored(schema, loss, intercepts, stored).map_err(|cause| invalid(&cause))
    }
}
