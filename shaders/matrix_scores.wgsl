// Many outputs, first half: the scores, as a tiled product of the rows and the parameters.
//
// Rows are stored whole, with a 1 for the intercept. A thread computes four outputs of four rows.

// A plane for each output, laid out as `labels` is.
@group(0) @binding(5) var<storage, read_write> scores: array<vec4f>;

// LANES threads, each with its own rows, share the same four outputs.
const TILE_OUTPUTS = 4u * THREADS / LANES;
// The vectors of a row that are loaded at once. More mean fewer barriers, and more workgroup memory.
const DEPTH = 4u;
const ROW_LOADS = DEPTH * 4u * LANES / THREADS;

var<workgroup> row_tile: array<vec4f, DEPTH * 4u * LANES>;
var<workgroup> parameter_tile: array<vec4f, DEPTH * TILE_OUTPUTS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if control.stopped != 0u {
        return;
    }
    let lane = thread % LANES;
    let first_output = 4u * (thread / LANES);
    var sums = mat4x4f();
    for (var first = 0u; first < OUTPUT_VECTORS; first += DEPTH) {
        let depth = thread % DEPTH;
        let vector = min(first + depth, OUTPUT_VECTORS - 1u);
        // All loads are issued before any is stored, so that they are in flight together.
        let output = min(group.y * TILE_OUTPUTS + thread / DEPTH, OUTPUTS - 1u);
        let slopes = select(ZERO, parameters[output * OUTPUT_VECTORS + vector], first + depth == vector);
        var loaded: array<vec4f, ROW_LOADS>;
        for (var k = 0u; k < ROW_LOADS; k++) {
            let row = min(group.x * 4u * LANES + (k * THREADS + thread) / DEPTH, shard.rows - 1u);
            loaded[k] = data[row * TILE_VECTORS + vector];
        }
        for (var k = 0u; k < ROW_LOADS; k++) {
            let row = (k * THREADS + thread) / DEPTH;
            row_tile[(4u * depth + row % 4u) * LANES + row / 4u] = loaded[k];
        }
        if thread < DEPTH * TILE_OUTPUTS {
            parameter_tile[depth * TILE_OUTPUTS + thread / DEPTH] = slopes;
        }
        workgroupBarrier();
        for (var v = 0u; v < DEPTH; v++) {
            let i = 4u * v * LANES + lane;
            let k = v * TILE_OUTPUTS + first_output;
            let rows = mat4x4f(row_tile[i], row_tile[i + LANES], row_tile[i + 2u * LANES], row_tile[i + 3u * LANES]);
            sums += transpose(rows) * mat4x4f(parameter_tile[k], parameter_tile[k + 1u], parameter_tile[k + 2u], parameter_tile[k + 3u]);
        }
        workgroupBarrier();
    }

    let quad = group.x * LANES + lane;
    for (var k = 0u; k < 4u; k++) {
        let output = group.y * TILE_OUTPUTS + first_output + k;
        if quad < shard.plane && output < OUTPUTS {
            set_score(quad, output, sums[k]);
        }
    }
}

fn score_of(quad: u32, output: u32) -> vec4f {
    return scores[output * shard.plane + quad];
}

fn set_score(quad: u32, output: u32, score: vec4f) {
    scores[output * shard.plane + quad] = score;
}

// Between the halves, if the outputs are classes.
@compute @workgroup_size(THREADS)
fn normalise(@builtin(global_invocation_id) global: vec3u) {
    if control.stopped == 0u && global.x < shard.plane {
        log_softmax(global.x);
    }
}
