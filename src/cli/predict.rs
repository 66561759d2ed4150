//! `downslope predict`

use std::io::{self, Write};
use std::path::PathBuf;

use super::Status;
use super::allocator::keep_freed_memory;
use super::input::{Format, check_outputs};
use super::output::{say, spreadsheet_safe};
use crate::atomic::write_file;
use crate::io::{Applied, Request, Unseen, apply};
use crate::{Error, Model};

/// The flags that `predict` and `eval` share.
#[derive(clap::Args)]
pub struct Inputs {
    /// A model that `train -o` saved
    pub model: PathBuf,
    /// Files or folders with the model's columns, in any order and any format that train reads; - is standard input
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// What to do with a level that the training data did not have
    #[arg(long, default_value = "average")]
    pub unseen: Unseen,
    /// CPU threads [default: one a core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Print no notes
    #[arg(short, long)]
    pub quiet: bool,
}

impl Inputs {
    pub fn print_notes(&self, applied: &Applied) {
        applied.notices.iter().filter(|_| !self.quiet).for_each(|notice| say("note", notice));
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  downslope predict model.json new_houses.csv --keep id,street -o prices.csv")]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// Copy these columns to the output, before the prediction
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    keep: Vec<String>,
    /// Write the CSV here instead of to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Status> {
    keep_freed_memory();
    let inputs = &arguments.inputs;
    let standard_output = Some(PathBuf::from("/dev/stdout")).filter(|path| path.is_file());
    check_outputs(arguments.output.as_ref().or(standard_output.as_ref()), inputs.data.iter().chain([&inputs.model]))?;
    let model = Model::load(&inputs.model)?;
    let applied = match &arguments.output {
        None => write(arguments, &model, &mut io::stdout().lock(), "standard output".as_ref())?,
        Some(path) => {
            // An error in the input must keep the new file from replacing the old one.
            let mut outcome = None;
            let written = write_file(path, |out| {
                let succeeded = outcome.insert(write(arguments, &model, out, path)).is_ok();
                if succeeded { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
            });
            let applied = outcome.transpose()?;
            written?;
            applied.unwrap_or_default()
        }
    };
    inputs.print_notes(&applied);
    Ok(Status::Done)
}

fn write(arguments: &Arguments, model: &Model, out: &mut dyn Write, name: &std::path::Path) -> crate::Result<Applied> {
    let Arguments { inputs, keep, format, .. } = arguments;
    let failed = |cause: csv::Error| match cause.into_kind() {
        csv::ErrorKind::Io(cause) => Error::writing(name)(cause),
        other => Error::writing(name)(io::Error::other(format!("{other:?}"))),
    };
    let mut csv = csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(out);
    // It is written with the first row, so that a file that cannot be read prints nothing.
    let (schema, outputs) = (model.schema(), model.outputs());
    let results = match (&schema.classes[..], &schema.targets[..]) {
        ([], [_, _, ..]) => schema.targets.iter().map(|target| format!("prediction={target}")).collect(),
        (classes, _) => Vec::from_iter(
            ["prediction".into()].into_iter().chain(classes.iter().map(|class| format!("probability={class}"))),
        ),
    };
    let mut header = Some(keep.iter().map(|name| spreadsheet_safe(name).into_owned()).chain(results.clone()));

    let request = Request { texts: keep.clone(), unseen: inputs.unseen, ..Request::default() };
    let (mut number, mut values) = (zmij::Buffer::new(), Vec::new());
    let applied = apply(model, &inputs.data, &format.options(inputs.threads), &request, |row| {
        header.take().into_iter().try_for_each(|header| csv.write_record(header)).map_err(failed)?;
        row.texts.iter().try_for_each(|text| csv.write_field(&*spreadsheet_safe(text))).map_err(failed)?;
        let Some(scores) = row.scores else { return csv.write_record(results.iter().map(|_| "")).map_err(failed) };
        model
            .label(scores)
            .into_iter()
            .try_for_each(|label| csv.write_field(&*spreadsheet_safe(label)))
            .map_err(failed)?;
        values.clear();
        // The earlier of two classes has the opposite score.
        values.extend((schema.classes.len() > outputs).then(|| -scores[0]).iter().chain(scores));
        values.chunks_mut(outputs).for_each(|scores| model.loss().respond(scores));
        values.iter().try_for_each(|&value| csv.write_field(number.format(value))).map_err(failed)?;
        csv.write_record(None::<&[u8]>).map_err(failed)
    })?;
    header.into_iter().try_for_each(|header| csv.write_record(header)).map_err(failed)?;
    csv.flush().map_err(Error::writing(name))?;
    Ok(applied)
}
