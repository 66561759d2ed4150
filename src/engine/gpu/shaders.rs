//! Assembling shaders from the files in `shaders/`, and the structs that they share with the host.

use bytemuck::{Pod, Zeroable};

use super::chosen::COLUMNS_PER_THREAD;
use super::layout::Layout;
use super::product::{Arithmetic, Contraction, ProductKernel};
use super::variant::{Kernel, Subgroups};
use crate::data::ElementType;

macro_rules! wgsl {
    ($($file:literal),+) => { concat!($(include_str!(concat!("../../../shaders/", $file, ".wgsl"))),+) };
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shader {
    pub name: &'static str,
    pub entry_point: &'static str,
    pub source: String,
}

fn flags(flags: &[(&str, bool)]) -> String {
    flags.iter().map(|(name, value)| format!("const {name} = {value};\n")).collect()
}

/// `stored.wgsl`, for values of this type.
fn stored(element: ElementType, is_tiled: bool) -> String {
    let (vector, conversion) = match element {
        ElementType::F32 | ElementType::F64 => ("vec4f", "from_f32"),
        ElementType::F16 => ("vec2u", "from_f16"),
        ElementType::Bf16 => ("vec2u", "from_bf16"),
        ElementType::I8 => ("u32", "from_i8"),
        ElementType::U8 => ("u32", "from_u8"),
    };
    let choices =
        format!("alias Stored = {vector};\nfn widen(values: Stored) -> vec4f {{ return {conversion}(values); }}\n");
    flags(&[("IS_TILED", is_tiled)]) + &choices + wgsl!("stored")
}

impl Shader {
    /// Constants are prepended as text, because an `override` cannot size a local array.
    fn new(name: &'static str, constants: &[(&str, usize)], body: &[&str]) -> Self {
        let constants = constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n"));
        Self { name, entry_point: "main", source: constants.collect::<String>() + &body.concat() }
    }

    /// A kernel over the rows, after what they all share. A workgroup has so many `threads`, of which `lanes` share a row.
    fn over_rows(name: &'static str, layout: Layout, (threads, lanes): (usize, usize), body: &[&str]) -> Self {
        let Layout { variant, format, outputs, loss, softmax, has_centres } = layout;
        let constants = [
            ("COLUMNS", format.columns),
            ("OUTPUTS", outputs),
            ("THREADS", threads),
            ("LANES", lanes),
            ("SUBGROUP", if let Subgroups::Of(size) = variant.subgroups { size } else { 0 }),
            ("TILE_QUADS", format.tile_quads.unwrap_or(1)),
            ("TILE_VECTORS", format.tile_vectors()),
        ];
        let choices = flags(&[("SOFTMAX", softmax), ("HAS_CENTRES", has_centres)])
            + &format!(
                "fn loss(score: vec4f, wanted: vec4f, value: f32) -> Loss {{ return {loss}(score, wanted, value); }}\n"
            );
        let stored = stored(format.element, format.tile_quads.is_some());
        Self::new(name, &constants, &[&[&stored, wgsl!("control", "loss", "rows"), &choices], body].concat())
    }

    /// The kernel of a layout that has no matrix products.
    pub fn gradient(layout: Layout) -> Self {
        let lanes = match layout.variant.subgroups {
            Subgroups::Unused => wgsl!("lanes_shared"),
            _ => wgsl!("lanes_subgroup"),
        };
        let body = match layout.variant.kernel {
            Kernel::Tile { .. } => [lanes, wgsl!("tree", "softmax", "softmax_in_place", "gradient_tile")],
            Kernel::Row => [lanes, wgsl!("gradient_row")],
            Kernel::Split => [lanes, wgsl!("gradient_split")],
            Kernel::Sparse => [wgsl!("softmax", "softmax_in_place"), wgsl!("sparse_rows")],
            Kernel::Products { .. } => unreachable!("its gradient is a product"),
        };
        Self::over_rows("gradient", layout, (layout.variant.threads, layout.variant.lanes()), &body)
    }

    /// What makes the residuals of [`Kernel::Split`] and [`Kernel::Sparse`].
    pub fn residuals(layout: Layout) -> Self {
        Self { entry_point: "by_rows", ..Self::gradient(layout) }
    }

    pub fn scored_rows(layout: Layout, entry_point: &'static str, threads: usize, lanes: usize) -> Self {
        let body = wgsl!("tree", "softmax", "importance", "scored_rows");
        Self { entry_point, ..Self::over_rows("scored rows", layout, (threads, lanes), &[body]) }
    }

    /// A kernel on the operands of a product.
    fn on_operands(name: &'static str, kernel: ProductKernel, constants: &[(&str, usize)], body: &[&str]) -> Self {
        let sizes = [
            ("TILE_M", kernel.tile_m),
            ("TILE_LINES", kernel.tile_lines),
            ("DEPTH", kernel.depth),
            ("THREADS", kernel.threads),
        ];
        let choices = flags(&[
            ("IS_TRANSPOSED", kernel.contraction != Contraction::Columns),
            ("IS_SYMMETRIC", kernel.contraction == Contraction::Gram),
            ("IS_SQUARED", kernel.arithmetic == Arithmetic::Squares),
            ("IS_EXACT", kernel.arithmetic == Arithmetic::ExactUnits),
        ]);
        let stored = stored(kernel.element, kernel.is_tiled);
        Self::new(name, &[&sizes, constants].concat(), &[&[&choices, &stored, wgsl!("product")], body].concat())
    }

    pub fn product(kernel: ProductKernel) -> Self {
        let Some(units) = kernel.units else {
            return Self::on_operands("product", kernel, &[], &[wgsl!("product_plain")]);
        };
        let (patch_m, patch_lines) = kernel.patch(units);
        let constants = [
            ("SIDE", units.side),
            ("SUBGROUP", units.subgroup_size),
            ("PATCH_M", patch_m),
            ("PATCH_LINES", patch_lines),
        ];
        let types = [("Left", "f16, A"), ("Right", "f16, B"), ("Sum", "f32, C")]
            .map(|(name, arguments)| format!("alias {name} = coop_mat{0}x{0}<{arguments}>;\n", units.side));
        let shader = Self::on_operands(
            "product on matrix units",
            kernel,
            &constants,
            &[&types.concat(), wgsl!("product_units")],
        );
        Self { source: format!("enable f16;\nenable wgpu_cooperative_matrix;\n{}", shader.source), ..shader }
    }

    pub fn line_scales(kernel: ProductKernel, threads: usize) -> Self {
        // It reads only the right operand, so all kernels that sum over the same thing can share it.
        let contraction =
            if kernel.contraction == Contraction::Columns { kernel.contraction } else { Contraction::Rows };
        let (element, arithmetic) = (ElementType::F32, Arithmetic::Plain);
        let shared = ProductKernel {
            element,
            is_tiled: true,
            contraction,
            arithmetic,
            units: None,
            tile_m: 4,
            tile_lines: 1,
            depth: 4,
            threads,
        };
        Self::on_operands("line scales", shared, &[], &[wgsl!("tree", "line_scales")])
    }

    pub fn arrange(stored_as: (ElementType, bool), threads: usize) -> Self {
        Self::on_stored("arrange", stored_as, threads, wgsl!("arrange"))
    }

    pub fn gather(stored_as: (ElementType, bool), threads: usize) -> Self {
        Self::on_stored("gather", stored_as, threads, wgsl!("gather"))
    }

    fn on_stored(name: &'static str, (element, is_tiled): (ElementType, bool), threads: usize, body: &str) -> Self {
        let constants =
            [("THREADS", threads), ("ELEMENT_BYTES", element.bytes()), ("COLUMNS_PER_THREAD", COLUMNS_PER_THREAD)];
        Self::new(name, &constants, &[&stored(element, is_tiled), body])
    }

    pub fn row_sizes(threads: usize) -> Self {
        Self::new("row sizes", &[("THREADS", threads)], &[wgsl!("importance", "row_sizes")])
    }

    pub fn receipt() -> Self {
        Self::new("receipt", &[], &[wgsl!("receipt")])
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
    pub value: f32,
    pub weight: f32,
}

/// See `Shard` in `rows.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct ShardHeader {
    pub rows: u32,
    pub tiles: u32,
    pub earlier_partials: u32,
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

/// See `Format` in `stored.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct FormatHeader {
    pub columns: u32,
    pub tile_shift: u32,
    pub tile_vectors: u32,
    pub column_vectors: u32,
}

/// See `stored.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct ColumnUnits {
    pub centre: [f32; 4],
    pub factor: [f32; 4],
}

/// See `arrange.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct Piece {
    pub rows: u32,
    pub down: u32,
    pub across: u32,
    pub first_vector: u32,
    pub vectors: u32,
}

/// See `gather.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct ChosenRow {
    pub row: u32,
    pub factor: f32,
}

/// See `gather.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct ChosenColumn {
    pub column: u32,
    pub centre: f32,
    pub factor: f32,
}

/// See `gather.wgsl` and `row_sizes.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct Held {
    pub first: u32,
    pub rows: u32,
}

/// See `Product` in `product.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct ProductHeader {
    pub first_quad: u32,
    pub rows: u32,
    pub lines: u32,
    pub line_vectors: u32,
    pub slice_vectors: u32,
    pub line_stride: u32,
    pub slice_stride: u32,
    pub accumulates: u32,
}

/// See `Block` in `scored_rows.wgsl`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(super) struct BlockHeader {
    pub first_quad: u32,
    pub quads: u32,
    pub plane: u32,
    pub slice_quads: u32,
    pub accumulates: u32,
    pub first_curvature: u32,
    pub first_total: u32,
}
