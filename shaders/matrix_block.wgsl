// What both halves of the kernel for many outputs share. A thread holds a vector of sums for each of
// OWN_OUTPUTS outputs, and LANES threads share those outputs. The host prepends TILE_OUTPUTS.

const OWN_OUTPUTS = TILE_OUTPUTS * LANES / THREADS;

// sum + left * right, as one chain of fused operations.
fn add_product(sum: vec4f, left: mat4x4f, right: vec4f) -> vec4f {
    return fma(left[3], right.wwww, fma(left[2], right.zzzz, fma(left[1], right.yyyy, fma(left[0], right.xxxx, sum))));
}
