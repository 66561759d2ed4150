// What the update and the stop test work on. Each runs as a single workgroup.

// The update rule and the stop rule.
struct Plan {
    learning_rate: f32,
    momentum: f32,
    decay: f32,
    // The constant term of the engine's intercept.
    offset: f32,
    max_iterations: u32,
    // Negative if the rule is off.
    gradient: f32,
    step: f32,
    decrease: f32,
    ceiling: f32,
    // The share of J that rounding can explain.
    noise: f32,
    // The entries of theta that each record of the history holds.
    recorded_entries: u32,
    padding: u32,
}

// One entry of theta, with its part of the map in `src/problem/coordinates.rs`. The intercept is last.
struct Variable {
    theta: f32,
    gradient: f32,
    velocity: f32,
    step: f32,
    gain: f32,
    shift: f32,
    penalty: f32,
    padding: f32,
}

@group(0) @binding(0) var<storage, read_write> control: Control;
@group(0) @binding(1) var<uniform> plan: Plan;
@group(0) @binding(2) var<storage, read_write> variables: array<Variable>;

// The number of variables to work on: none, once the descent has stopped.
fn live_variables() -> u32 {
    return select(0u, arrayLength(&variables), control.stopped == 0u);
}
