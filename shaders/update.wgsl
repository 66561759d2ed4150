// The simultaneous update: theta := theta - rate * gradient. `src/problem/update.rs` is the CPU's copy.
//
// Every partial derivative was finished by earlier dispatches, before any parameter moves.
// A workgroup takes one output.

@group(0) @binding(3) var<storage, read_write> parameters: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let width = select(0u, plan.width, control.stopped == 0u);
    let first_parameter = group.x * ((width + 3u) / 4u * 4u);
    let rate = plan.learning_rate / (1.0 + plan.decay * f32(control.iteration));

    var totals = vec4f();
    for (var j = thread; j < width; j += THREADS) {
        let at = group.x * width + j;
        let old = variables[at];
        var velocity = plan.momentum * old.velocity + old.gradient;
        var theta = old.theta - rate * (old.gradient + plan.momentum * velocity);
        // Beyond 0 the penalty pulls the other way, which the gradient did not know.
        if old.below > 0.0 && old.theta != 0.0 && sign(theta) != sign(old.theta) {
            theta = sign(old.theta) * min(sign(old.theta) * theta + rate * (old.above + old.below), 0.0);
            velocity = 0.0;
        }
        let step = theta - old.theta;
        variables[at].theta = theta;
        variables[at].velocity = velocity;
        variables[at].step = step;
        if j + 1u < width {
            parameters[first_parameter + j] = old.gain * theta;
        }
        totals += vec4f(old.shift * theta + old.offset, step * step, theta * theta, old.gradient * step);
    }
    totals = sum_run(totals, thread, THREADS);

    if thread == 0u && width > 0u {
        parameters[first_parameter + width - 1u] = totals.x;
        moves[group.x] = totals;
    }
}
