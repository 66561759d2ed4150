// For each slice and line of a product's right operand, the power of two that brings its largest value
// to between 2^13 and 2^14. There f16 keeps the digits of values that are up to 2^27 times smaller.

@group(0) @binding(4) var<storage, read_write> line_scales: array<f32>;

const TARGET_EXPONENT = 13;
// The product of two scales stays inside the range of f32.
const MOST_EXPONENT = 60;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let bounds = slice_bounds(group.y);
    var sizes = vec4f();
    for (var vector = bounds.x + thread; vector < bounds.y; vector += THREADS) {
        sizes = max(sizes, abs(right_vector(group.x, vector, bounds.y)));
    }
    sizes = largest_of_run(sizes, thread, THREADS);
    let exponent = i32(bitcast<u32>(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w))) >> 23u) - 127;
    if thread == 0u {
        let power = clamp(TARGET_EXPONENT - exponent, -MOST_EXPONENT, MOST_EXPONENT);
        line_scales[group.y * product.lines + group.x] = bitcast<f32>(u32(power + 127) << 23u);
    }
}
