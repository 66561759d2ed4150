//! Tests of the library and the command, through what users see.

mod adapter;
mod auto;
mod command;
mod corruption;
mod descent;
mod errors;
mod files;
mod functions;
mod hard_inputs;
mod losses;
mod models;
mod properties;
mod scale;
mod search;
mod sparse;
mod support;
