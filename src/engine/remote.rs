//! Rows in other processes: what is asked of them, what they reply, and the engine that adds up their sums.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cpu::Direction;
use super::{PassEngine, Share, Sums};
use crate::data::{Entries, Precision, Statistics};
use crate::problem::Task;
use crate::{Error, Result};

/// Workers that each hold some [`Part`](crate::Part)s of the rows. How bytes reach them is up to the implementer.
pub trait Cluster: Send + Sync {
    /// Has every part [`answer`](crate::Part::answer) `request` exactly once, and returns those answers.
    ///
    /// # Errors
    /// If a part cannot be reached or made anew.
    fn ask(&self, request: &[u8]) -> Result<Vec<Vec<u8>>>;
}

/// What the parts must agree on. Every request carries it, so a part that was made anew needs nothing else.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    /// Those of all rows, and their total weight.
    pub statistics: Statistics,
    pub weight: f64,
    pub offset_centre: f64,
    /// The rows of a usual worker, and the passes to come. They decide whether a GPU pays.
    pub rows_a_worker: usize,
    pub passes: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    /// Your share of a sample of about this many rows.
    Sample {
        size: usize,
        seed: u64,
    },
    /// Up to this many of the rows that respond to a direction.
    Responding(Direction, usize),
    Sums(Precision, Vec<f64>),
}

/// Without a frame and a question, it asks for surveys.
pub(crate) type Request<F> = Option<(F, Question)>;

/// How a part's rows are stored, which must be the same in all.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Form {
    pub precision: Precision,
    pub is_sparse: bool,
    pub has_offsets: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PartSurvey {
    pub index: usize,
    pub statistics: Statistics,
    pub form: Form,
    pub stored: usize,
    /// The rows that have weight, their total weight, and the least of one.
    pub rows: usize,
    pub weight: f64,
    pub least_weight: f64,
    pub class_weights: Vec<f64>,
    pub offset_centre: f64,
}

/// Rows of one part, as they are stored. Each one's weight is that of all the rows that it stands for.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Rows {
    pub index: usize,
    /// Dense rows have no indices.
    pub x: Entries,
    /// Row after row.
    pub targets: Vec<f64>,
    pub offsets: Vec<f64>,
    pub weights: Vec<f64>,
}

/// Replies add up.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// The sum of a hash of each part's rows. It shows that the rows are all there, and the same as ever.
    pub fingerprint: u64,
    pub surveys: Vec<PartSurvey>,
    pub rows: Vec<Rows>,
    pub shares: Vec<Share>,
    pub sums: Option<Sums>,
}

impl Reply {
    pub fn plus(mut self, other: Self) -> Self {
        self.fingerprint = self.fingerprint.wrapping_add(other.fingerprint);
        self.surveys.extend(other.surveys);
        self.rows.extend(other.rows);
        for share in other.shares {
            match self.shares.iter_mut().find(|own| own.name == share.name) {
                Some(own) => own.rows += share.rows,
                None => self.shares.push(share),
            }
        }
        self.sums = self.sums.into_iter().chain(other.sums).reduce(Sums::plus);
        self
    }

    /// The sum of the replies to `request`, and their number.
    pub fn of(cluster: &dyn Cluster, request: &Request<&Frame>) -> Result<(Self, usize)> {
        let answers = cluster.ask(&encode(request))?;
        let total =
            answers.iter().try_fold(Self::default(), |total, answer| decode(answer).map(|own| total.plus(own)))?;
        Ok((total, answers.len()))
    }
}

/// Workers with another version would read the same bytes as other numbers.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(VERSION, message)).expect("every list has a length")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match postcard::take_from_bytes::<&str>(bytes) {
        Ok((VERSION, rest)) if let Ok(message) = postcard::from_bytes(rest) => Ok(message),
        _ => Err(Error::Cluster(format!("its machines do not all have downslope {VERSION}"))),
    }
}

#[derive(Clone)]
pub(crate) struct Remote {
    pub cluster: Arc<dyn Cluster>,
    pub frame: Frame,
    pub fingerprint: u64,
    pub precision: Precision,
}

impl Remote {
    pub fn in_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }

    pub fn ask(&self, question: Question) -> Result<Reply> {
        let (reply, _) = Reply::of(&*self.cluster, &Some((&self.frame, question)))?;
        let changed =
            || Error::Cluster("some rows are missing, or came out otherwise when they were made again".into());
        if reply.fingerprint == self.fingerprint { Ok(reply) } else { Err(changed()) }
    }
}

impl PassEngine for Remote {
    fn sums(&mut self, _task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let reply = self.ask(Question::Sums(self.precision, parameters.into()))?;
        reply.sums.ok_or_else(|| Error::Cluster("no part sent its sums".into()))
    }
}
