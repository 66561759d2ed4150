// Turns a pass's sums into J and its gradient, records them, and freezes theta if a stop rule holds.
// `src/problem/stop.rs` is the CPU's copy.

// The gradient by each slope, then by the intercept, then the loss, then the weight.
@group(0) @binding(3) var<storage, read> sums: array<f32>;
// For each iteration: J, the gradient's norm, the step, the decrease, then theta if it is short.
@group(0) @binding(4) var<storage, read_write> history: array<f32>;

// Comparisons with NaN are not to be trusted in a shader; the exponent's bits are.
fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let count = live_variables();
    let columns = arrayLength(&variables) - 1u;
    let weight = sums[columns + 2u];
    let record = control.recorded * (4u + plan.recorded_entries);

    var totals = vec4f();
    for (var j = thread; j < count; j += THREADS) {
        let now = variables[j];
        let gradient = (now.gain * sums[j] + now.shift * sums[columns]) / weight + now.penalty * now.theta;
        variables[j].gradient = gradient;
        if j < plan.recorded_entries {
            history[record + 4u + j] = now.theta;
        }
        totals += vec4f(gradient * gradient, now.penalty * now.theta * now.theta, gradient * now.step, 0.0);
    }
    totals = sum_run(totals, thread, THREADS);
    if thread != 0u || count == 0u {
        return;
    }

    let value = sums[columns + 1u] / weight + 0.5 * totals.y;
    let gradient = sqrt(totals.x);
    var decrease = control.value - value;
    if abs(decrease) <= plan.noise * control.value {
        decrease = -0.5 * (control.slope + totals.z);
    }
    decrease /= max(control.value, 1e-37);

    history[record] = value;
    history[record + 1u] = gradient;
    history[record + 2u] = control.step;
    history[record + 3u] = decrease;
    control.recorded += 1u;
    control.value = value;
    control.weight = weight;
    control.stopped = u32(
        !is_finite(value) || !is_finite(totals.x) || value > plan.ceiling
            || gradient <= plan.gradient
            || control.step <= plan.step
            || (decrease > 0.0 && decrease <= plan.decrease)
            || control.iteration >= plan.max_iterations
    );
}
