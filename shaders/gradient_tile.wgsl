// The fused pass for narrow and medium rows, with one output or a few.
//
// A vector holds one column of four rows. A team of LANES threads shares those rows, each thread
// taking every LANES-th column, so a workgroup reads its tile front to back with no padding at
// any width. The slopes, the gradient and the rows stay in registers: X is read once.
// The stored tiles, of TILE_QUADS quads, are those of one output. A few outputs take a part of one at a time.

const LOADS = (COLUMNS + LANES - 1u) / LANES;
const GRADIENT_VECTORS = (LOADS + 3u) / 4u;

var<private> scores: array<vec4f, OUTPUTS>;

fn score_of(quad: u32, output: u32) -> vec4f {
    return scores[output];
}

fn set_score(quad: u32, output: u32, score: vec4f) {
    scores[output] = score;
}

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

    var intercepts: array<f32, OUTPUTS>;
    var slopes: array<array<f32, LOADS>, OUTPUTS>;
    for (var output = 0u; output < OUTPUTS; output++) {
        intercepts[output] = parameter(output, COLUMNS);
        for (var k = 0u; k < LOADS; k++) {
            if has_column(k, lane) {
                slopes[output][k] = parameter(output, k * LANES + lane);
            }
        }
    }

    var gradient: array<array<f32, 4u * GRADIENT_VECTORS>, OUTPUTS>;
    var totals: array<vec2f, OUTPUTS>;
    var weight = 0.0;
    var x: array<vec4f, LOADS>;
    for (var tile = group.x; tile < shard.tiles; tile += groups.x) {
        // With no branch among them, all loads are in flight together. A lane that lacks a column
        // reads the first again, and has a slope of 0 for it.
        let quad = tile * TEAMS + team;
        let own = labels_of(quad);
        let start = quad / TILE_QUADS * TILE_VECTORS + quad % TILE_QUADS;
        for (var k = 0u; k < LOADS; k++) {
            let column = select(0u, k * LANES + lane, has_column(k, lane));
            x[k] = widen(data[start + column * TILE_QUADS]);
            if HAS_CENTRES {
                x[k] -= column_units[column / 4u].centre[column % 4u];
            }
        }
        weight += dot(own.weights, ONE);

        for (var output = 0u; output < OUTPUTS; output++) {
            var products = ZERO;
            for (var k = 0u; k < LOADS; k++) {
                products = fma(x[k], vec4f(slopes[output][k]), products);
            }
            scores[output] = sum_lanes(products, invocation) + intercepts[output];
        }
        if SOFTMAX {
            log_softmax(quad);
        }
        for (var output = 0u; output < OUTPUTS; output++) {
            let terms = weighted_loss(quad, own, output, scores[output]);
            for (var k = 0u; k < LOADS; k++) {
                gradient[output][k] += dot(terms.derivative, x[k]);
            }
            totals[output] += vec2f(dot(terms.derivative, ONE), dot(terms.value, ONE));
        }
    }

    // The threads of one lane are neighbours, and hold the same columns of different rows.
    for (var output = 0u; output < OUTPUTS; output++) {
        let own = &gradient[output];
        for (var k = 0u; k < 4u * GRADIENT_VECTORS; k += 4u) {
            let sum = sum_run(vec4f(own[k], own[k + 1u], own[k + 2u], own[k + 3u]), thread, TEAMS);
            if team == 0u {
                write_gradient(group.x, output, k * LANES + lane, LANES, COLUMNS, sum);
            }
        }
        let sum = sum_run(vec4f(totals[output], weight, 0.0), thread, TEAMS);
        if thread == 0u {
            write_totals(group.x, output, sum);
        }
    }
}
