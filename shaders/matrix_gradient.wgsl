// Many outputs, second half: the gradient, as a tiled product of the residuals and the rows.
//
// A workgroup takes LANES vectors of columns, some outputs, and a slice of the rows. A thread sums
// four columns for four outputs. Scores become residuals as they are loaded.

@group(0) @binding(5) var<storage, read> scores: array<vec4f>;

const TILE_OUTPUTS = 4u * THREADS / LANES;
// The fours of rows that are loaded at once.
const QUADS = 4u;
const ROW_LOADS = 4u * QUADS * LANES / THREADS;

var<workgroup> row_tile: array<vec4f, 4u * QUADS * LANES>;
var<workgroup> residual_tile: array<vec4f, QUADS * TILE_OUTPUTS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    if control.stopped != 0u {
        return;
    }
    let lane = thread % LANES;
    let first_output = 4u * (thread / LANES);
    let vector = group.x * LANES + lane;
    // Each of the first threads loads the residuals of one output, and so sees its losses.
    let loaded_output = group.y * TILE_OUTPUTS + thread / QUADS;
    let loads = thread < QUADS * TILE_OUTPUTS && loaded_output < OUTPUTS;

    var sums = mat4x4f();
    var totals = ZERO;
    for (var first = group.z * QUADS; first < shard.plane; first += groups.z * QUADS) {
        let quad = min(first + thread % QUADS, shard.plane - 1u);
        var own = labels_of(quad);
        let own_scores = scores[min(loaded_output, OUTPUTS - 1u) * shard.plane + quad];
        var loaded: array<vec4f, ROW_LOADS>;
        for (var k = 0u; k < ROW_LOADS; k++) {
            let row = min(4u * first + (k * THREADS + thread) / LANES, shard.rows - 1u);
            loaded[k] = data[row * TILE_VECTORS + min(vector, OUTPUT_VECTORS - 1u)];
        }
        for (var k = 0u; k < ROW_LOADS; k++) {
            row_tile[k * THREADS + thread] = loaded[k];
        }
        own.weights = select(ZERO, own.weights, loads && quad == first + thread % QUADS);
        let terms = weighted_loss(quad, own, min(loaded_output, OUTPUTS - 1u), own_scores);
        totals += vec4f(dot(terms.value, ONE), dot(own.weights, ONE), 0.0, 0.0);
        if thread < QUADS * TILE_OUTPUTS {
            residual_tile[thread % QUADS * TILE_OUTPUTS + thread / QUADS] = terms.derivative;
        }
        workgroupBarrier();
        for (var q = 0u; q < QUADS; q++) {
            let i = 4u * q * LANES + lane;
            let k = q * TILE_OUTPUTS + first_output;
            let rows = mat4x4f(row_tile[i], row_tile[i + LANES], row_tile[i + 2u * LANES], row_tile[i + 3u * LANES]);
            sums += rows * mat4x4f(residual_tile[k], residual_tile[k + 1u], residual_tile[k + 2u], residual_tile[k + 3u]);
        }
        workgroupBarrier();
    }

    totals = sum_run(totals, thread, QUADS);
    if loads && group.x == 0u && thread % QUADS == 0u {
        write_loss(group.z, loaded_output, totals.x, totals.y);
    }
    for (var k = 0u; k < 4u; k++) {
        let output = group.y * TILE_OUTPUTS + first_output + k;
        if output < OUTPUTS {
            write_gradient(group.z, output, 4u * vector, 1u, COLUMNS + 1u, sums[k]);
        }
    }
}
