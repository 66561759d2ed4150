// The fused pass for narrow and medium rows.
//
// A vector holds one column of four rows. A team of LANES threads shares those rows, each thread
// taking every LANES-th column, so a workgroup reads its tile front to back with no padding at
// any width. The slopes, the gradient and the rows stay in registers: X is read once.

const LOADS = (COLUMNS + LANES - 1u) / LANES;
const GRADIENT_VECTORS = (LOADS + 3u) / 4u;

// Whether this lane has a column for load `k`. Only the last load can lack one.
fn has_column(k: u32, lane: u32) -> bool {
    return (k + 1u) * LANES <= COLUMNS || k * LANES + lane < COLUMNS;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    invocation: Invocation,
) {
    if control.stopped != 0u {
        return;
    }
    let thread = thread_index(invocation);
    let team = thread % TEAMS;
    let lane = thread / TEAMS;

    let intercept = parameter(COLUMNS);
    var slopes: array<f32, LOADS>;
    for (var k = 0u; k < LOADS; k++) {
        if has_column(k, lane) {
            slopes[k] = parameter(k * LANES + lane);
        }
    }

    var gradient: array<f32, 4u * GRADIENT_VECTORS>;
    var totals = vec4f();
    var x: array<vec4f, LOADS>;
    for (var tile = group.x; tile < shard.tiles; tile += groups.x) {
        let start = tile * TILE_VECTORS;
        for (var k = 0u; k < LOADS; k++) {
            if has_column(k, lane) {
                x[k] = data[start + k * THREADS + thread];
            }
        }
        let targets = data[start + COLUMNS * TEAMS + team];
        let rows = 4u * (tile * TEAMS + team) + vec4u(0u, 1u, 2u, 3u);
        var weights = select(vec4f(0.0), vec4f(1.0), rows < vec4u(shard.rows));
        if WEIGHTED {
            weights = data[start + (COLUMNS + 1u) * TEAMS + team];
        }

        var scores = vec4f();
        for (var k = 0u; k < LOADS; k++) {
            scores = fma(x[k], vec4f(slopes[k]), scores);
        }
        let losses = loss(sum_lanes(scores, invocation) + intercept, targets);
        let residuals = losses.derivative * weights;
        for (var k = 0u; k < LOADS; k++) {
            gradient[k] += dot(residuals, x[k]);
        }
        totals += vec4f(dot(losses.derivative, weights), dot(losses.value, weights), dot(weights, vec4f(1.0)), 0.0);
    }

    // The threads of one lane are neighbours, and hold the same columns of different rows.
    for (var v = 0u; v < GRADIENT_VECTORS; v++) {
        let k = 4u * v;
        let sum = sum_run(vec4f(gradient[k], gradient[k + 1u], gradient[k + 2u], gradient[k + 3u]), thread, TEAMS);
        if team == 0u {
            write_gradient(group.x, k * LANES + lane, LANES, sum);
        }
    }
    totals = sum_run(totals, thread, TEAMS);
    if thread == 0u {
        write_totals(group.x, totals);
    }
}
