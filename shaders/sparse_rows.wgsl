// What lies between and after the two products of a sparse pass. `data` holds the product just made.

// For each output, three planes: the residuals, the losses and the weights.
@group(0) @binding(5) var<storage, read_write> terms: array<vec4f>;

fn score_of(quad: u32, output: u32) -> vec4f {
    return terms[3u * output * shard.plane + quad];
}

fn set_score(quad: u32, output: u32, score: vec4f) {
    terms[3u * output * shard.plane + quad] = score;
}

// From scores to terms. After the rows' own scores comes the constant that the centres and the intercept add to all.
@compute @workgroup_size(THREADS)
fn by_rows(@builtin(global_invocation_id) global: vec3u) {
    let quad = global.x;
    if control.stopped != 0u || quad >= shard.plane {
        return;
    }
    for (var output = 0u; output < OUTPUTS; output++) {
        let first = output * (shard.plane + 1u);
        set_score(quad, output, data[first + quad] + data[first + shard.plane].x);
    }
    if SOFTMAX {
        log_softmax(quad);
    }
    let known = labels_of(quad);
    for (var output = 0u; output < OUTPUTS; output++) {
        let own = weighted_loss(quad, known, output, score_of(quad, output));
        set_score(quad, output, own.derivative);
        set_score(quad + shard.plane, output, own.value);
        set_score(quad + 2u * shard.plane, output, known.weights);
    }
}

// After the sums down the columns come those of the three planes.
fn column_sum(output: u32, index: u32) -> f32 {
    return data[output * ((COLUMNS + 6u) / 4u) + index / 4u][index % 4u];
}

// Takes the centres off the gradient. Here `parameters` holds them, negated.
@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) global: vec3u) {
    let output = global.y;
    let residuals = column_sum(output, COLUMNS);
    if control.stopped == 0u && global.x < COLUMNS {
        let gradient = column_sum(output, global.x) + parameter(0u, global.x) * residuals;
        write_partial(0u, output * (COLUMNS + 1u) + global.x, gradient);
    } else if control.stopped == 0u && global.x == COLUMNS {
        write_totals(0u, output, vec4f(residuals, column_sum(output, COLUMNS + 1u), column_sum(output, COLUMNS + 2u), 0.0));
    }
}
