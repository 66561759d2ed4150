// Turns the sizes and the weights of a block of rows into their importance.

// The entries of `importance` that it fills.
struct Held {
    first: u32,
    rows: u32,
}

@group(0) @binding(0) var<storage, read> weights: array<vec4f>;
@group(0) @binding(1) var<storage, read> sizes: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> importance: array<u32>;
@group(0) @binding(4) var<uniform> held: Held;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) global: vec3u) {
    if 4u * global.x < held.rows {
        importance[held.first / 4u + global.x] = packed_importance(weights[global.x], sizes[global.x]);
    }
}
