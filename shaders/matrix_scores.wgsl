// Many outputs, first half: the scores, as a tiled product of the rows and the parameters.
//
// Rows are stored whole, with a 1 for the intercept. A thread computes its outputs for four rows.

// A plane for each output, laid out as `labels` is.
@group(0) @binding(5) var<storage, read_write> scores: array<vec4f>;

// The vectors of a row that are loaded at once. More mean fewer barriers, and more workgroup memory.
const DEPTH = 4u;
const ROW_LOADS = DEPTH * 4u * LANES / THREADS;
const PARAMETER_LOADS = (DEPTH * TILE_OUTPUTS + THREADS - 1u) / THREADS;
// With a gap after each run of LANES, neighbouring threads store to different banks.
const RUN = LANES + 1u;

var<workgroup> row_tile: array<vec4f, 4u * DEPTH * RUN>;
var<workgroup> parameter_tile: array<vec4f, PARAMETER_LOADS * THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if control.stopped != 0u {
        return;
    }
    let lane = thread % LANES;
    let first_output = OWN_OUTPUTS * (thread / LANES);
    var sums: array<vec4f, OWN_OUTPUTS>;
    for (var first = 0u; first < OUTPUT_VECTORS; first += DEPTH) {
        let depth = thread % DEPTH;
        let vector = min(first + depth, OUTPUT_VECTORS - 1u);
        // All loads are issued before any is stored, so that they are in flight together.
        var slopes: array<vec4f, PARAMETER_LOADS>;
        for (var k = 0u; k < PARAMETER_LOADS; k++) {
            let output = min(group.y * TILE_OUTPUTS + (k * THREADS + thread) / DEPTH, OUTPUTS - 1u);
            slopes[k] = select(ZERO, parameters[output * OUTPUT_VECTORS + vector], first + depth == vector);
        }
        var loaded: array<vec4f, ROW_LOADS>;
        for (var k = 0u; k < ROW_LOADS; k++) {
            let row = min(group.x * 4u * LANES + (k * THREADS + thread) / DEPTH, shard.rows - 1u);
            loaded[k] = data[row * TILE_VECTORS + vector];
        }
        workgroupBarrier();
        for (var k = 0u; k < ROW_LOADS; k++) {
            let row = (k * THREADS + thread) / DEPTH;
            row_tile[(row % 4u * DEPTH + depth) * RUN + row / 4u] = loaded[k];
        }
        for (var k = 0u; k < PARAMETER_LOADS; k++) {
            parameter_tile[k * THREADS + thread] = slopes[k];
        }
        workgroupBarrier();
        for (var v = 0u; v < DEPTH; v++) {
            let at = v * RUN + lane + DEPTH * RUN * vec4u(0u, 1u, 2u, 3u);
            let columns = transpose(mat4x4f(row_tile[at.x], row_tile[at.y], row_tile[at.z], row_tile[at.w]));
            for (var k = 0u; k < OWN_OUTPUTS; k++) {
                sums[k] = add_product(sums[k], columns, parameter_tile[(first_output + k) * DEPTH + v]);
            }
        }
    }

    let quad = group.x * LANES + lane;
    for (var k = 0u; k < OWN_OUTPUTS; k++) {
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
