// The simultaneous update: theta := theta - rate * gradient. `src/problem/update.rs` is the CPU's copy.
//
// Every partial derivative was finished by earlier dispatches, before any parameter moves.

@group(0) @binding(3) var<storage, read_write> parameters: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let count = live_variables();
    let rate = plan.learning_rate / (1.0 + plan.decay * f32(control.iteration));

    var totals = vec4f();
    for (var j = thread; j < count; j += THREADS) {
        let old = variables[j];
        let velocity = plan.momentum * old.velocity + old.gradient;
        let theta = old.theta - rate * (old.gradient + plan.momentum * velocity);
        let step = theta - old.theta;
        variables[j].theta = theta;
        variables[j].velocity = velocity;
        variables[j].step = step;
        if j + 1u < count {
            parameters[j] = old.gain * theta;
        }
        totals += vec4f(old.shift * theta, step * step, theta * theta, old.gradient * step);
    }
    totals = sum_run(totals, thread, THREADS);

    if thread == 0u && count > 0u {
        parameters[count - 1u] = totals.x + plan.offset;
        control.iteration += 1u;
        control.step = sqrt(totals.y / max(totals.z, 1e-37));
        control.slope = totals.w;
    }
}
