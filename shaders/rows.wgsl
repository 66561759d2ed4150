// What every gradient kernel reads and writes, beside the X of `stored.wgsl`. The host prepends COLUMNS,
// OUTPUTS, THREADS, LANES, TILE_VECTORS, SOFTMAX, HAS_CENTRES and what single kernels need.

// One buffer of rows. X needs several when it is larger than a binding may be.
struct Shard {
    rows: u32,
    tiles: u32,
    // The rows of `partials` that earlier shards wrote, and that this one adds to.
    earlier_partials: u32,
    // The vectors of one plane of `labels`.
    plane: u32,
    has_weights: u32,
    has_offsets: u32,
    loss_parameter: f32,
}

@group(0) @binding(0) var<storage, read> control: Control;
// For each output: the slopes, the intercept, then zeros up to a whole vector.
@group(0) @binding(1) var<storage, read> parameters: array<vec4f>;
// A row for each workgroup: each output's gradient, then each output's loss, then the weight.
@group(0) @binding(2) var<storage, read_write> partials: array<f32>;
@group(0) @binding(4) var<uniform> shard: Shard;
// Planes with one number a row: the weights, any offsets, then each target.
@group(0) @binding(6) var<storage, read> labels: array<vec4f>;

// The vectors that hold one row's features, where rows are stored whole.
const ROW_VECTORS = (COLUMNS + 3u) / 4u;
const OUTPUT_VECTORS = COLUMNS / 4u + 1u;
const GRADIENT = OUTPUTS * (COLUMNS + 1u);

fn parameter(output: u32, index: u32) -> f32 {
    return parameters[output * OUTPUT_VECTORS + index / 4u][index % 4u];
}

// Four columns of a row that is stored whole. The host has put the columns' scales into the parameters,
// and their centres too unless that would cancel.
fn centred_vector(row: u32, vector: u32) -> vec4f {
    let values = widen(data[row * TILE_VECTORS + vector]);
    if HAS_CENTRES {
        return values - column_units[vector].centre;
    }
    return values;
}

// What is known of four rows beside their features.
struct Labels {
    weights: vec4f,
    offsets: vec4f,
    first_target: vec4f,
}

fn target_of(quad: u32, output: u32) -> vec4f {
    return labels[(1u + shard.has_offsets + output) * shard.plane + quad];
}

// Those of rows `4 * quad` to `4 * quad + 3`. A load inside a branch is waited for there, apart from
// the loads of X. So a plane that is absent is read all the same, at an address that stays in the cache.
fn labels_of(quad: u32) -> Labels {
    let ones = select(ZERO, ONE, 4u * quad + FOUR < vec4u(shard.rows));
    let weights = select(ones, labels[shard.has_weights * quad], shard.has_weights != 0u);
    let offsets = select(ZERO, labels[shard.has_offsets * (shard.plane + quad)], shard.has_offsets != 0u);
    // Without a use here, compilers put off the load of the target until the scores are known.
    return Labels(weights, offsets, select(ZERO, target_of(quad, 0u), weights > ZERO));
}

// The weighted loss of one output of those rows. The curvature has no weight in it.
fn weighted_loss(quad: u32, own: Labels, output: u32, scores: vec4f) -> Loss {
    var wanted = own.first_target;
    if SOFTMAX {
        wanted = select(ZERO, ONE, wanted == vec4f(f32(output)));
    } else if OUTPUTS > 1u {
        wanted = target_of(quad, output);
    }
    let terms = loss(scores + own.offsets, wanted, shard.loss_parameter);
    // A row without weight may hold anything, and 0 * infinity is not 0.
    let counts = own.weights > ZERO;
    let value = select(ZERO, terms.value * own.weights, counts);
    return Loss(value, select(ZERO, terms.derivative * own.weights, counts), terms.curvature);
}

// The labels of a row stored whole, four times over.
fn labels_of_row(row: u32) -> Labels {
    let four = labels_of(row / 4u);
    return Labels(vec4f(four.weights[row % 4u]), vec4f(four.offsets[row % 4u]), vec4f(four.first_target[row % 4u]));
}

// The totals of such a row: its weighted residual, its weighted loss, and its weight.
fn row_totals(own: Labels, score: f32) -> vec4f {
    let terms = weighted_loss(0u, own, 0u, vec4f(score));
    return vec4f(terms.derivative.x, terms.value.x, own.weights.x, 0.0);
}

fn write_partial(group: u32, index: u32, value: f32) {
    let at = group * (GRADIENT + OUTPUTS + 1u) + index;
    if group < shard.earlier_partials {
        partials[at] += value;
    } else {
        partials[at] = value;
    }
}

// Writes an output's gradient by the columns `first`, `first + stride`, ... that lie before `end`.
fn write_gradient(group: u32, output: u32, first: u32, stride: u32, end: u32, gradient: vec4f) {
    for (var k = 0u; k < 4u; k++) {
        if first + k * stride < end {
            write_partial(group, output * (COLUMNS + 1u) + first + k * stride, gradient[k]);
        }
    }
}

fn write_loss(group: u32, output: u32, value: f32, weight: f32) {
    write_partial(group, GRADIENT + output, value);
    if output == 0u {
        write_partial(group, GRADIENT + OUTPUTS, weight);
    }
}

fn write_totals(group: u32, output: u32, totals: vec4f) {
    write_partial(group, output * (COLUMNS + 1u) + COLUMNS, totals.x);
    write_loss(group, output, totals.y, totals.z);
}
