//! The flags that say how to read files, and the check that no output overwrites an input.

use std::path::{Path, PathBuf};

use crate::atomic::Destination;
use crate::io::{Decimal, Missing, Quote, ReadOptions, Selection, TrainingData};
use crate::problem::Link;
use crate::{Error, Loss, Offset};

#[derive(clap::Args)]
#[command(next_help_heading = "Columns")]
pub struct Columns {
    /// The column to predict, or several as A,B. Those of a .npy or a file with no header are c1, c2, ... LIBSVM files need none
    #[arg(long, value_name = "COLUMN")]
    target: Vec<String>,
    /// A .npy file of targets, in place of a column
    #[arg(long, value_name = "Y.npy", conflicts_with = "target")]
    pub target_file: Option<PathBuf>,
    /// Use only these columns
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    features: Vec<String>,
    /// Leave these columns out
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    ignore: Vec<String>,
    /// Treat these columns as levels, even if they hold numbers
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    categorical: Vec<String>,
    /// The level that a column's others are measured against; may be repeated [default: the first]
    #[arg(long, value_name = "COLUMN=LEVEL", value_parser = baseline)]
    baseline: Vec<(String, String)>,
    /// The column of row weights
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,
    /// A column to add to each score, with no coefficient
    #[arg(long, value_name = "COLUMN")]
    offset: Option<String>,
    /// A column that the target is in proportion to, such as years at risk: its logarithm is the offset
    #[arg(long, value_name = "COLUMN", conflicts_with = "offset")]
    exposure: Option<String>,
    /// What to do with rows that lack a feature [default: drop, unless that costs over a quarter of them]
    #[arg(long)]
    missing: Option<Missing>,
    /// Stream rows from disk if they need more than this, such as 2G [default: the free memory]
    #[arg(long, help_heading = "Machine", value_name = "SIZE", value_parser = size)]
    max_memory: Option<usize>,
    /// Where to keep parsed rows that are streamed [default: a temporary folder that is on a disk]
    #[arg(long, help_heading = "Machine", value_name = "FOLDER")]
    temp_dir: Option<PathBuf>,
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok().filter(|&bytes| bytes >= 1024);
    bytes.map(|bytes| bytes as usize).ok_or("give a size with its unit, such as 512M or 2G")
}

fn baseline(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(column, level)| (column.into(), level.into())).ok_or("write it as COLUMN=LEVEL")
}

impl Columns {
    pub fn read(
        &self,
        paths: &[PathBuf],
        options: &ReadOptions,
        loss: Option<Loss>,
        penalised: bool,
    ) -> anyhow::Result<TrainingData> {
        if self.exposure.is_some() && loss.is_none_or(|loss| loss.link() == Link::Identity) {
            return Err(Error::option("exposure", "needs --loss poisson, gamma, tweedie or logistic").into());
        }
        let offset = self.offset.as_ref().or(self.exposure.as_ref());
        let selection = Selection {
            targets: self.target.clone(),
            offset: offset.map(|column| Offset { column: column.clone(), is_exposure: self.exposure.is_some() }),
            loss,
            target_file: self.target_file.clone(),
            features: self.features.clone(),
            ignore: self.ignore.clone(),
            categorical: self.categorical.clone(),
            baselines: self.baseline.clone(),
            all_levels: penalised,
            weights: self.weights.clone(),
            missing: self.missing,
        };
        let max_memory = Some(self.max_memory.map_or_else(free_memory, Ok)?);
        let options = &ReadOptions { max_memory, temp_dir: self.temp_dir.clone(), ..options.clone() };
        Ok(TrainingData::read(paths, options, &selection)?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "File format (worked out from the file unless given)")]
pub struct Format {
    /// The character between fields, or "tab" or "space"
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The character that encloses fields, or "none" if quotes are ordinary characters
    #[arg(long, value_name = "CHAR|none", value_parser = quote)]
    quote: Option<Quote>,
    /// The character that makes a delimiter, quote or line end after it an ordinary one, such as '\'
    #[arg(long, value_name = "CHAR", value_parser = escape)]
    escape: Option<u8>,
    /// The decimal mark
    #[arg(long)]
    decimal: Option<Decimal>,
    /// The first row names the columns
    #[arg(long)]
    header: bool,
    /// The first row is data
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    /// The number of lines above the table
    #[arg(long, value_name = "N")]
    skip_lines: Option<u32>,
    /// The encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// What marks a gap besides an empty cell [default: NA, N/A, NaN, null, ? and their like]
    #[arg(long, value_delimiter = ',', value_name = "A,B", allow_hyphen_values = true)]
    missing_values: Option<Vec<String>>,
    /// The form of dates that are not ISO 8601, such as %d/%m/%Y
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// Treat a row that holds the totals of others as data
    #[arg(long)]
    keep_totals: bool,
    /// The index that LIBSVM files give the first column of the matrix that a model was fitted on
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u8).range(..=1))]
    index_base: Option<u8>,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or \"tab\" or \"space\""),
    }
}

fn quote(text: &str) -> Result<Quote, &'static str> {
    match text.as_bytes() {
        b"none" => Ok(Quote::None),
        &[byte] => Ok(Quote::Character(byte)),
        _ => Err("give one ASCII character, or \"none\""),
    }
}

fn escape(text: &str) -> Result<u8, &'static str> {
    if let &[byte] = text.as_bytes() { Ok(byte) } else { Err("give one ASCII character") }
}

impl Format {
    pub fn options(&self, threads: Option<usize>) -> ReadOptions {
        ReadOptions {
            delimiter: self.delimiter,
            quote: self.quote,
            escape: self.escape,
            keep_totals: self.keep_totals,
            decimal: self.decimal,
            header: (self.header || self.no_header).then_some(self.header),
            skip_lines: self.skip_lines.map(|lines| lines as usize),
            encoding: self.encoding.clone(),
            missing_values: self.missing_values.clone(),
            date_format: self.date_format.clone(),
            index_base: self.index_base.map(usize::from),
            threads,
            ..ReadOptions::default()
        }
    }
}

/// The bytes of memory that this process could still take.
pub fn free_memory() -> anyhow::Result<usize> {
    crate::data::free_memory().ok_or_else(|| anyhow::anyhow!("the system does not tell how much memory is free"))
}

/// Refuses, before any work is done, outputs that would replace an input or each other, or that cannot be written.
pub fn check_outputs<'a>(
    outputs: impl IntoIterator<Item = &'a PathBuf>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> crate::Result<()> {
    let real = |path: &Path| if path == "-" { Path::new("/dev/stdin") } else { path }.canonicalize();
    let mut taken: Vec<PathBuf> = inputs.into_iter().filter_map(|path| real(path).ok()).collect();
    for output in outputs {
        if output.is_dir() || output == "-" {
            return Err(Error::input(format!("{} is not a file to write to", output.display()), "give a file name"));
        }
        let path = match Destination::of(output).map_err(Error::writing(output))? {
            Destination::File(path) => path,
            // Standard output may have been redirected to an input.
            Destination::Stream(_) if output.is_file() => output.canonicalize().unwrap_or_else(|_| output.clone()),
            Destination::Stream(_) => continue,
        };
        if let Some(folder) = taken.iter().find(|&input| input.is_dir() && path.starts_with(input)) {
            let problem = format!("{} is inside the input folder {}", output.display(), folder.display());
            return Err(Error::input(problem, "write to another folder"));
        }
        if taken.contains(&path) {
            return Err(Error::input(
                format!("{} is also an input or another output", output.display()),
                "write to another file",
            ));
        }
        taken.push(path);
    }
    Ok(())
}
