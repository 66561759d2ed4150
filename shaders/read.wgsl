// Reads a buffer and does next to nothing with it: the limit that a pass is measured against.

@group(0) @binding(0) var<storage, read> data: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> sink: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let last = arrayLength(&data) - 1u;
    var sum = vec4f();
    for (var k = 0u; k < LOADS; k++) {
        sum += data[min((group.x * LOADS + k) * THREADS + thread, last)];
    }
    // The data never gives this sum, but the compiler cannot know that, and must load it all.
    if all(sum == vec4f(1e30)) {
        sink[0] = sum;
    }
}
