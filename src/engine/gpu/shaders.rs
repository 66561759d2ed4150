//! Assembling shaders from the files in `shaders/`, and the structs that they share with the host.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use super::variant::{Kernel, Subgroups};

macro_rules! wgsl {
    ($($file:literal),+) => { concat!($(include_str!(concat!("../../../shaders/", $file, ".wgsl"))),+) };
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shader {
    pub name: &'static str,
    pub entry_point: &'static str,
    pub source: String,
}

impl Shader {
    /// Constants are prepended as text, because an `override` cannot size a local array.
    fn new(name: &'static str, constants: &[(&str, usize)], body: &[&str]) -> Self {
        let constants = constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n"));
        Self { name, entry_point: "main", source: constants.collect::<String>() + &body.concat() }
    }

    /// A kernel over the rows, after what they all share.
    fn over_rows(name: &'static str, layout: Layout, body: &[&str]) -> Self {
        let Layout { variant, columns, outputs, loss, softmax } = layout;
        let constants = [
            ("COLUMNS", columns),
            ("OUTPUTS", outputs),
            ("THREADS", variant.threads),
            ("LANES", variant.lanes()),
            ("TILE_OUTPUTS", if let Kernel::Matrix { outputs, .. } = variant.kernel { outputs } else { outputs }),
            ("SUBGROUP", if let Subgroups::Of(size) = variant.subgroups { size } else { 0 }),
            ("TILE_VECTORS", layout.tile_floats() / 4),
        ];
        let choices = format!(
            "const SOFTMAX = {softmax};\nfn loss(score: vec4f, wanted: vec4f, value: f32) -> Loss {{ return {loss}(score, wanted, value); }}\n"
        );
        Self::new(name, &constants, &[&[wgsl!("control", "loss", "rows"), &choices], body].concat())
    }

    pub fn gradient(layout: Layout) -> Self {
        let lanes = match layout.variant.subgroups {
            Subgroups::Unused => wgsl!("lanes_shared"),
            _ => wgsl!("lanes_subgroup"),
        };
        let body = match layout.variant.kernel {
            Kernel::Tile { .. } => [lanes, wgsl!("tree", "softmax", "gradient_tile")],
            Kernel::Row => [lanes, wgsl!("gradient_row")],
            Kernel::Split => [lanes, wgsl!("gradient_split")],
            Kernel::Matrix { .. } => [wgsl!("tree"), wgsl!("matrix_block", "matrix_gradient")],
            Kernel::Sparse => [wgsl!("softmax"), wgsl!("sparse_rows")],
        };
        Self::over_rows("gradient", layout, &body)
    }

    /// What makes the residuals of [`Kernel::Split`] and [`Kernel::Sparse`].
    pub fn residuals(layout: Layout) -> Self {
        Self { entry_point: "by_rows", ..Self::gradient(layout) }
    }

    /// The first sweep of [`Kernel::Matrix`].
    pub fn scores(layout: Layout) -> Self {
        Self::over_rows("scores", layout, &[wgsl!("softmax", "matrix_block", "matrix_scores")])
    }

    pub fn normalise(layout: Layout) -> Self {
        Self { entry_point: "normalise", ..Self::scores(layout) }
    }

    pub fn sparse_product(threads: usize, block_entries: usize) -> Self {
        let constants = [("THREADS", threads), ("BLOCK_ENTRIES", block_entries)];
        Self::new("sparse product", &constants, &[wgsl!("control", "sparse_product")])
    }

    pub fn reduce(threads: usize) -> Self {
        Self::new("reduce", &[("THREADS", threads)], &[wgsl!("tree", "reduce")])
    }

    pub fn update(threads: usize) -> Self {
        Self::new("update", &[("THREADS", threads)], &[wgsl!("control", "tree", "descent", "update")])
    }

    pub fn stop(threads: usize) -> Self {
        Self::new("stop", &[("THREADS", threads)], &[wgsl!("control", "tree", "descent", "stop")])
    }

    pub fn read(threads: usize, loads: usize) -> Self {
        Self::new("read", &[("THREADS", threads), ("LOADS", loads)], &[wgsl!("read")])
    }
}

/// The `ENTRIES` of `reduce.wgsl`.
pub(super) const REDUCE_ENTRIES: usize = 8;

/// See `control.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct Control {
    pub stopped: u32,
    pub iteration: u32,
    pub recorded: u32,
    pub serial: u32,
    pub value: f32,
    pub weight: f32,
}

/// See `Shard` in `rows.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct ShardHeader {
    pub rows: u32,
    pub tiles: u32,
    pub first_partial: u32,
    pub accumulates: u32,
    pub plane: u32,
    pub has_weights: u32,
    pub has_offsets: u32,
    pub loss_parameter: f32,
}

/// See `descent.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct Plan {
    pub learning_rate: f32,
    pub momentum: f32,
    pub decay: f32,
    pub width: u32,
    pub max_iterations: u32,
    pub gradient: f32,
    pub step: f32,
    pub decrease: f32,
    pub ceiling: f32,
    pub noise: f32,
    pub recorded_entries: u32,
    pub padding: u32,
}

/// See `descent.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct Variable {
    pub theta: f32,
    pub gradient: f32,
    pub velocity: f32,
    pub step: f32,
    pub gain: f32,
    pub shift: f32,
    pub offset: f32,
    pub penalty: f32,
    pub above: f32,
    pub below: f32,
}
