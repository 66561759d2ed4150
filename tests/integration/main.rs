//! Tests of the library and the command, through what users see.

#![expect(clippy::disallowed_methods, reason = "the padding of a matrix matters to speed alone")]

mod adapter;
mod auto;
mod command;
mod corruption;
mod descent;
mod dialects;
mod errors;
mod files;
mod folders;
mod functions;
mod hard_inputs;
mod losses;
mod memory;
mod missing;
mod models;
mod outputs;
mod properties;
mod resident;
mod scale;
mod search;
mod sparse;
mod support;
mod totals;
