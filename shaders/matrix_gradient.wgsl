// Many outputs, second half: the gradient, as a tiled product of the residuals and the rows.
//
// A workgroup takes LANES vectors of columns, some outputs, and a slice of the rows. A thread sums
// four columns for each of its outputs. Scores become residuals as they are loaded.

@group(0) @binding(5) var<storage, read> scores: array<vec4f>;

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
    let first_output = OWN_OUTPUTS * (thread / LANES);
    let vector = group.x * LANES + lane;
    // Each of the first threads loads the scores of one output, and so sees its losses.
    let loaded_output = min(group.y * TILE_OUTPUTS + thread / QUADS, OUTPUTS - 1u);
    let loads = thread < QUADS * min(TILE_OUTPUTS, OUTPUTS - group.y * TILE_OUTPUTS);

    var sums: array<vec4f, OWN_OUTPUTS>;
    var totals = ZERO;
    for (var first = group.z * QUADS; first < shard.plane; first += groups.z * QUADS) {
        let quad = min(first + thread % QUADS, shard.plane - 1u);
        var own = labels_of(quad);
        let own_scores = scores[loaded_output * shard.plane + quad];
        var loaded: array<vec4f, ROW_LOADS>;
        for (var k = 0u; k < ROW_LOADS; k++) {
            let row = min(4u * first + (k * THREADS + thread) / LANES, shard.rows - 1u);
            loaded[k] = data[row * TILE_VECTORS + min(vector, OUTPUT_VECTORS - 1u)];
        }
        workgroupBarrier();
        for (var k = 0u; k < ROW_LOADS; k++) {
            row_tile[k * THREADS + thread] = loaded[k];
        }
        if loads {
            own.weights = select(ZERO, own.weights, quad == first + thread % QUADS);
            let terms = weighted_loss(quad, own, loaded_output, own_scores);
            totals += vec4f(dot(terms.value, ONE), dot(own.weights, ONE), 0.0, 0.0);
            residual_tile[thread] = terms.derivative;
        }
        workgroupBarrier();
        for (var q = 0u; q < QUADS; q++) {
            let at = lane + LANES * (4u * q + vec4u(0u, 1u, 2u, 3u));
            let rows = mat4x4f(row_tile[at.x], row_tile[at.y], row_tile[at.z], row_tile[at.w]);
            for (var k = 0u; k < OWN_OUTPUTS; k++) {
                sums[k] = add_product(sums[k], rows, residual_tile[(first_output + k) * QUADS + q]);
            }
        }
    }

    totals = sum_run(totals, thread, QUADS);
    if loads && group.x == 0u && thread % QUADS == 0u {
        write_loss(group.z, loaded_output, totals.x, totals.y);
    }
    for (var k = 0u; k < OWN_OUTPUTS; k++) {
        let output = group.y * TILE_OUTPUTS + first_output + k;
        if output < OUTPUTS {
            write_gradient(group.z, output, 4u * vector, 1u, COLUMNS + 1u, sums[k]);
        }
    }
}
