//! The one error type of the library.

use std::path::PathBuf;

/// A result whose error is this library's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong and where. [`Error::help`] says what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Arrays whose sizes do not fit together, or that are empty.
    #[error("{0}")]
    Shape(String),

    /// A NaN or an infinity in the data.
    #[error("{array}[{row}{}] is {}", column.map_or(String::new(), |j| format!(", {j}")),
        if value.is_nan() { "NaN" } else { "infinity" })]
    NotFinite {
        /// `X`, `y`, `weights` or `offset`.
        array: &'static str,
        /// The row, counted from 0.
        row: usize,
        /// The column of `X`, counted from 0.
        column: Option<usize>,
        /// The value found.
        value: f64,
    },

    /// Data or a file that cannot be used as it is.
    #[error("{problem}")]
    Input {
        /// What is wrong, and where.
        problem: String,
        /// What to do.
        help: String,
    },

    /// An option outside its range, or at odds with another.
    #[error("{name} {problem}")]
    InvalidOption {
        /// The name of the [`Trainer`](crate::Trainer) method that sets it.
        name: &'static str,
        /// The rest of the sentence.
        problem: String,
    },

    /// A GPU was asked for and there is none.
    #[error("{0}")]
    NoGpu(String),

    /// The GPU or its driver failed.
    #[error("the GPU failed: {0}")]
    Gpu(String),

    /// A GPU has too little memory for what had to be on it.
    #[error("the data does not fit in the GPU's memory")]
    GpuOutOfMemory,

    /// The workers of a cluster failed, or no longer hold the rows that they did.
    #[error("the cluster failed: {0}")]
    Cluster(String),

    /// The objective grew instead of shrinking.
    #[error("gradient descent diverged at iteration {iteration} with a learning rate of {learning_rate:?}")]
    Diverged {
        /// The iteration at which that became certain.
        iteration: usize,
        /// The rate in use.
        learning_rate: f64,
        /// A rate that is safe for the largest curvature.
        safe_rate: f64,
    },

    /// The check of [`Trainer::interrupt_when`](crate::Trainer::interrupt_when) ended work that has no partial result.
    #[error("interrupted")]
    Interrupted,

    /// A file could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// `read` or `write`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        cause: std::io::Error,
    },
}

impl Error {
    /// What to do about this error, where the message alone does not say.
    pub fn help(&self) -> Option<String> {
        match self {
            Self::NotFinite { .. } => Some("remove that row or fill in the value".into()),
            Self::Input { help, .. } => Some(help.clone()),
            Self::NoGpu(_) | Self::Gpu(_) | Self::GpuOutOfMemory => {
                Some("use device auto or cpu; `downslope devices` shows what this machine has".into())
            }
            Self::Diverged { safe_rate, .. } => {
                Some(format!("a learning rate of {safe_rate:?} works; or give none, and one is picked for you"))
            }
            Self::Shape(_) | Self::InvalidOption { .. } | Self::Cluster(_) | Self::Interrupted | Self::Io { .. } => {
                None
            }
        }
    }

    pub(crate) fn input(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Input { problem: problem.into(), help: help.into() }
    }

    pub(crate) fn option(name: &'static str, problem: impl Into<String>) -> Self {
        Self::InvalidOption { name, problem: problem.into() }
    }

    pub(crate) fn reading(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io { action: "read", path: path.into(), cause }
    }

    pub(crate) fn writing(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io { action: "write", path: path.into(), cause }
    }
}
