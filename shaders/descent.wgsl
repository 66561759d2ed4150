// What the update and the stop test work on.

// The update rule and the stop rule.
struct Plan {
    learning_rate: f32,
    momentum: f32,
    decay: f32,
    // The variables of one output.
    width: u32,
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

// One entry of theta, with its part of the map in `src/problem/coordinates.rs`.
// They come output after output, each with its intercept last.
struct Variable {
    theta: f32,
    gradient: f32,
    velocity: f32,
    step: f32,
    gain: f32,
    shift: f32,
    // The constant term of the engine's intercept, on the intercept's entry.
    offset: f32,
    penalty: f32,
    // The cost of each unit above and below 0.
    above: f32,
    below: f32,
}

@group(0) @binding(0) var<storage, read_write> control: Control;
@group(0) @binding(1) var<uniform> plan: Plan;
@group(0) @binding(2) var<storage, read_write> variables: array<Variable>;
// For each output, what its last update summed: the intercept, the squares of the step and of theta,
// and the product of the step and the gradient before it.
@group(0) @binding(5) var<storage, read_write> moves: array<vec4f>;
