// The product of `product.wgsl` in ordinary arithmetic. A thread sums four values of m for each of its OWN_LINES.

const LANES = TILE_M / 4u;
const OWN_LINES = TILE_LINES / STEP_VECTORS;
// With a gap after each run of LANES, neighbouring threads store to different banks.
const RUN = LANES + 1u;

var<workgroup> left_tile: array<vec4f, DEPTH * RUN>;
var<workgroup> right_tile: array<vec4f, RIGHT_LOADS * THREADS>;

// THREADS is LANES * STEP_VECTORS, so that each thread loads one block of the left operand.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    // A Gram matrix needs only the entries with m >= line.
    if IS_SYMMETRIC & ((group.x + 1u) * TILE_M <= group.y * TILE_LINES) {
        return;
    }
    let lane = thread % LANES;
    let first_line = OWN_LINES * (thread / LANES);
    let bounds = slice_bounds(group.z);
    var sums: array<vec4f, OWN_LINES>;
    for (var first = bounds.x; first < bounds.y; first += STEP_VECTORS) {
        // All loads are issued before any is stored, so that they are in flight together.
        let loaded = thread % STEP_VECTORS;
        var lines: array<vec4f, RIGHT_LOADS>;
        for (var i = 0u; i < RIGHT_LOADS; i++) {
            lines[i] = right_vector(group.y * TILE_LINES + i * LANES + thread / STEP_VECTORS, first + loaded, bounds.y);
        }
        let block = transpose(left_block(group.x * LANES + thread / STEP_VECTORS, first + loaded));
        workgroupBarrier();
        let places = (FOUR * STEP_VECTORS + loaded) * RUN + thread / STEP_VECTORS;
        left_tile[places.x] = block[0];
        left_tile[places.y] = block[1];
        left_tile[places.z] = block[2];
        left_tile[places.w] = block[3];
        for (var i = 0u; i < RIGHT_LOADS; i++) {
            right_tile[i * THREADS + thread] = lines[i];
        }
        workgroupBarrier();

        for (var vector = 0u; vector < STEP_VECTORS; vector++) {
            let at = (FOUR * STEP_VECTORS + vector) * RUN + lane;
            let left = mat4x4f(left_tile[at.x], left_tile[at.y], left_tile[at.z], left_tile[at.w]);
            for (var i = 0u; i < OWN_LINES; i++) {
                let own = right_tile[(first_line + i) * STEP_VECTORS + vector];
                sums[i] = fma(left[3], own.wwww, fma(left[2], own.zzzz, fma(left[1], own.yyyy, fma(left[0], own.xxxx, sums[i]))));
            }
        }
    }
    for (var i = 0u; i < OWN_LINES; i++) {
        for (var j = 0u; j < 4u; j++) {
            store(group.z, group.y * TILE_LINES + first_line + i, group.x * TILE_M + 4u * lane + j, sums[i][j]);
        }
    }
}
