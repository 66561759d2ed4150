// Turns a pass's sums into J and its gradient, records them, and freezes theta if a stop rule holds.
// It runs as a single workgroup. `src/problem/stop.rs` is the CPU's copy.

// Each output's gradient, then each output's loss, then the weight.
@group(0) @binding(3) var<storage, read> sums: array<f32>;
// For each iteration: J, the gradient's norm, the step, the decrease, then theta if it is short.
@group(0) @binding(4) var<storage, read_write> history: array<f32>;

// Comparisons with NaN are not to be trusted in a shader; the exponent's bits are.
fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

// The slope of J that is nearest to 0, given that of its smooth part. See `src/problem/penalty.rs`.
fn steepest_slope(variable: Variable, slope: f32) -> f32 {
    if variable.theta == 0.0 {
        return min(slope + variable.above, 0.0) + max(slope - variable.below, 0.0);
    }
    return slope + select(variable.above, -variable.below, variable.theta < 0.0);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let count = select(0u, arrayLength(&variables), control.stopped == 0u);
    let weight = sums[arrayLength(&sums) - 1u];
    let record = control.recorded * (4u + plan.recorded_entries);

    var totals = vec4f();
    for (var j = thread; j < count; j += THREADS) {
        let now = variables[j];
        let intercept = sums[j - j % plan.width + plan.width - 1u];
        let gradient = steepest_slope(now, (now.gain * sums[j] + now.shift * intercept) / weight + now.penalty * now.theta);
        variables[j].gradient = gradient;
        if j < plan.recorded_entries {
            history[record + 4u + j] = now.theta;
        }
        let penalty = 0.5 * now.penalty * now.theta * now.theta + max(now.above * now.theta, -now.below * now.theta);
        totals += vec4f(gradient * gradient, penalty, gradient * now.step, 0.0);
    }
    // The summed loss, then the squares of the step and of theta, then the slope before the step.
    var moved = vec4f();
    for (var output = thread; output < count / plan.width; output += THREADS) {
        moved += vec4f(sums[count + output], moves[output].yzw);
    }
    totals = sum_run(totals, thread, THREADS);
    moved = sum_run(moved, thread, THREADS);
    if thread != 0u || count == 0u {
        return;
    }

    let value = moved.x / weight + totals.y;
    let gradient = sqrt(totals.x);
    let step = sqrt(moved.y / max(moved.z, 1e-37));
    var decrease = control.value - value;
    if abs(decrease) <= plan.noise * control.value {
        decrease = -0.5 * (moved.w + totals.z);
    }
    decrease /= max(control.value, 1e-37);

    history[record] = value;
    history[record + 1u] = gradient;
    history[record + 2u] = step;
    history[record + 3u] = decrease;
    control.iteration += 1u;
    control.recorded += 1u;
    control.value = value;
    control.weight = weight;
    control.stopped = u32(
        !is_finite(value) || !is_finite(totals.x) || value > plan.ceiling
            || gradient <= plan.gradient
            || step <= plan.step
            || (decrease > 0.0 && decrease <= plan.decrease)
            || control.iteration >= plan.max_iterations
    );
}
