// What every gradient kernel reads and writes. The host prepends COLUMNS, THREADS, LANES, WEIGHTED
// and TILE_VECTORS; `src/engine/gpu/layout.rs` describes the tiles.

// One buffer of rows. X needs several when it is larger than a binding may be.
struct Shard {
    rows: u32,
    tiles: u32,
    // The row of `partials` that this shard's first workgroup writes.
    first_partial: u32,
    padding: u32,
}

@group(0) @binding(0) var<storage, read> control: Control;
// The slopes, then the intercept, then zeros.
@group(0) @binding(1) var<storage, read> parameters: array<vec4f>;
// A row for each workgroup: the gradient by each slope, then its totals.
@group(0) @binding(2) var<storage, read_write> partials: array<f32>;
@group(0) @binding(3) var<storage, read> data: array<vec4f>;
@group(0) @binding(4) var<uniform> shard: Shard;

// The vectors that hold one row's features, where rows are stored whole.
const ROW_VECTORS = (COLUMNS + 3u) / 4u;

fn parameter(index: u32) -> f32 {
    return parameters[index / 4u][index % 4u];
}

// The totals of a row stored whole: its weighted residual, its weighted loss, and its weight.
fn row_totals(score: f32, target_and_weight: vec4f) -> vec4f {
    let row = loss(vec4f(score), target_and_weight.xxxx);
    return vec4f(row.derivative.x, row.value.x, 1.0, 0.0) * target_and_weight.y;
}

fn write_partial(group: u32, index: u32, value: f32) {
    partials[(shard.first_partial + group) * (COLUMNS + 3u) + index] = value;
}

// Writes the gradient by the columns `first`, `first + stride`, ... that exist.
fn write_gradient(group: u32, first: u32, stride: u32, gradient: vec4f) {
    for (var k = 0u; k < 4u; k++) {
        if first + k * stride < COLUMNS {
            write_partial(group, first + k * stride, gradient[k]);
        }
    }
}

fn write_totals(group: u32, totals: vec4f) {
    write_partial(group, COLUMNS, totals.x);
    write_partial(group, COLUMNS + 1u, totals.y);
    write_partial(group, COLUMNS + 2u, totals.z);
}
