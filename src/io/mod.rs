//! Reading files: delimited text, LIBSVM, Parquet and `.npy`, plain or compressed.
//!
//! ```
//! use downslope::Trainer;
//! use downslope::io::{ReadOptions, Selection, TrainingData};
//!
//! let selection = Selection::target("body_mass_g");
//! let table = TrainingData::read(&["examples/penguins.csv"], &ReadOptions::default(), &selection)?;
//! let fit = Trainer::new().fit(&table.dataset()?)?;
//! assert_eq!(fit.report.rows, 333);
//! # Ok::<(), downslope::Error>(())
//! ```

mod apply;
mod cells;
mod collect;
mod content;
mod expand;
mod features;
mod files;
mod foreign;
mod frame;
mod gaps;
mod labels;
mod levels;
mod markers;
mod names;
mod npy;
mod options;
mod parquet;
mod partition;
mod responses;
mod roles;
mod scorer;
mod source;
mod store;
mod table;
mod target_file;
mod text;
mod totals;
mod training;

pub use apply::{Applied, Predicted, Request, apply};
#[doc(hidden)]
pub use frame::{Cells, class_numbers, find_columns, score_columns};
pub use options::{Decimal, Missing, Quote, ReadOptions, Selection};
#[cfg(feature = "cli")]
pub(crate) use responses::check_row;
pub use scorer::Unseen;
pub use training::TrainingData;
