//! The GPU engine: the host side of the shaders in `shaders/`.

mod adapter;
mod bandwidth;
mod blocks;
mod checks;
mod chosen;
mod columns;
mod commands;
mod context;
mod copy;
mod descent;
mod engine;
mod fork;
mod format;
mod labels;
mod layout;
mod operations;
mod pass;
mod product;
mod rows;
mod shaders;
mod sparse;
mod survey;
#[cfg(test)]
mod tests;
mod upload;
mod variant;

pub(crate) use adapter::why_none;
pub use adapter::{Adapter, AdapterKind, adapters};
pub(crate) use context::Gpu;
pub(crate) use copy::DeviceCopy;
pub(crate) use engine::{GpuEngine, Loader};
pub(crate) use rows::DeviceRows;
pub(crate) use variant::Variant;

/// The most workgroups along one dimension of a dispatch.
const MOST_GROUPS: usize = 65_535;

/// The widest rows that a matrix product takes, within the loop iterations that every driver allows.
const MOST_PRODUCT_COLUMNS: usize = 50_000;

/// The same for the kernels of a pass.
pub(crate) fn max_columns(outputs: usize, is_sparse: bool) -> usize {
    match outputs {
        _ if is_sparse => 1 << 23,
        1 => 500_000,
        _ => MOST_PRODUCT_COLUMNS,
    }
}
