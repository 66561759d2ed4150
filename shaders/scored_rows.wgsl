// What follows the scores of a block of rows: the softmax, and then either the residuals for a
// gradient, or each row's curvature and the block's held-out loss.

struct Block {
    // Its quads in the shard.
    first_quad: u32,
    quads: u32,
    // The vectors of one plane of `scores`, and the quads of one slice.
    plane: u32,
    slice_quads: u32,
    // Whether it adds to what `partials` holds.
    accumulates: u32,
    // Where its entries of `curvatures` and of `totals` start.
    first_curvature: u32,
    first_total: u32,
}

// A plane for each output. For classes two more follow: each row's top score, and the logarithm of its sum.
@group(0) @binding(5) var<storage, read_write> scores: array<vec4f>;
@group(0) @binding(9) var<uniform> block: Block;
// Four importances for each quad.
@group(0) @binding(10) var<storage, read_write> curvatures: array<u32>;
// For each workgroup: the weighted loss, the weight of the rows that are classified correctly, and that of all.
@group(0) @binding(11) var<storage, read_write> totals: array<vec4f>;

// LANES threads share the outputs of one quad. Neighbouring threads take neighbouring quads.
const TEAMS = THREADS / LANES;

fn quad_of(group: u32, thread: u32) -> u32 {
    return group * TEAMS + thread % TEAMS;
}

// The place of a thread, if those of one quad were neighbours.
fn place_of(thread: u32) -> u32 {
    return thread % TEAMS * LANES + thread / TEAMS;
}

@compute @workgroup_size(THREADS)
fn normalise(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quad = min(quad_of(group.x, thread), block.quads - 1u);
    var top = scores[quad];
    for (var output = thread / TEAMS; output < OUTPUTS; output += LANES) {
        top = max(top, scores[output * block.plane + quad]);
    }
    top = largest_of_run(top, place_of(thread), LANES);
    var terms = SoftmaxTerms();
    for (var output = thread / TEAMS; output < OUTPUTS; output += LANES) {
        terms = add_class(terms, scores[output * block.plane + quad], top);
    }
    terms.below = sum_run(terms.below, place_of(thread), LANES);
    terms.tops = sum_run(terms.tops, place_of(thread), LANES);
    if thread < TEAMS && quad_of(group.x, thread) < block.quads {
        scores[OUTPUTS * block.plane + quad] = top;
        scores[(OUTPUTS + 1u) * block.plane + quad] = log_of_sum(terms);
    }
}

// The scores of one output, as the loss takes them.
fn completed(quad: u32, output: u32) -> vec4f {
    let score = scores[output * block.plane + quad];
    if SOFTMAX {
        return log_probability(score, scores[OUTPUTS * block.plane + quad], scores[(OUTPUTS + 1u) * block.plane + quad]);
    }
    return score;
}

fn add_to_partial(slice: u32, index: u32, value: f32) {
    let at = slice * (GRADIENT + OUTPUTS + 1u) + index;
    partials[at] = value + select(0.0, partials[at], block.accumulates != 0u);
}

// A workgroup turns one slice of one output's scores into weighted residuals.
@compute @workgroup_size(THREADS)
fn residuals(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let output = group.y;
    let end = min((group.x + 1u) * block.slice_quads, block.quads);
    var sums = ZERO;
    for (var quad = group.x * block.slice_quads + thread; quad < end; quad += THREADS) {
        let own = labels_of(block.first_quad + quad);
        let terms = weighted_loss(block.first_quad + quad, own, output, completed(quad, output));
        scores[output * block.plane + quad] = terms.derivative;
        sums += vec4f(dot(terms.derivative, ONE), dot(terms.value, ONE), dot(own.weights, ONE), 0.0);
    }
    sums = sum_run(sums, thread, THREADS);
    if thread == 0u {
        add_to_partial(group.x, output * (COLUMNS + 1u) + COLUMNS, sums.x);
        add_to_partial(group.x, GRADIENT + output, sums.y);
        if output == 0u {
            add_to_partial(group.x, GRADIENT + OUTPUTS, sums.z);
        }
    }
}

// Where this output shows that a row's likeliest class is not its own. Of tied classes, the first counts.
fn misses(own: Labels, quad: u32, output: u32) -> vec4<bool> {
    let score = scores[output * block.plane + quad];
    if !SOFTMAX {
        return (score + own.offsets > ZERO) != (own.first_target > ZERO);
    }
    let is_top = score >= scores[OUTPUTS * block.plane + quad];
    return select(own.first_target == vec4f(f32(output)), own.first_target > vec4f(f32(output)), is_top);
}

@compute @workgroup_size(THREADS)
fn summarise(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let quad = min(quad_of(group.x, thread), block.quads - 1u);
    let own = labels_of(block.first_quad + quad);
    var value = ZERO;
    var curvature = ZERO;
    var missed = ZERO;
    for (var output = thread / TEAMS; output < OUTPUTS; output += LANES) {
        let terms = weighted_loss(block.first_quad + quad, own, output, completed(quad, output));
        value += terms.value;
        curvature += terms.curvature;
        missed += vec4f(misses(own, quad, output));
    }
    value = sum_run(value, place_of(thread), LANES);
    curvature = sum_run(curvature, place_of(thread), LANES);
    missed = sum_run(missed, place_of(thread), LANES);

    var sums = ZERO;
    if thread < TEAMS && quad_of(group.x, thread) < block.quads {
        curvatures[block.first_curvature + quad] = packed_importance(ONE, curvature);
        sums = vec4f(dot(value, ONE), dot(select(ZERO, own.weights, missed == ZERO), ONE), dot(own.weights, ONE), 0.0);
    }
    sums = sum_run(sums, thread, THREADS);
    if thread == 0u {
        totals[block.first_total + group.x] = sums;
    }
}
