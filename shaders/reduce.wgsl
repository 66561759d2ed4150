// Adds up the workgroups' partial sums in a fixed order, so that results repeat bit for bit.

@group(0) @binding(0) var<storage, read> partials: array<f32>;
@group(0) @binding(1) var<storage, read_write> sums: array<f32>;

// A workgroup takes this many neighbouring entries: one memory sector of each row of partial sums.
const ENTRIES = 8u;
const SLICES = THREADS / ENTRIES;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let width = arrayLength(&sums);
    let count = arrayLength(&partials) / width;
    let slice = thread / ENTRIES;
    let entry = (group.y * groups.x + group.x) * ENTRIES + thread % ENTRIES;

    // Four rows at a time, to overlap their loads.
    var sum = vec4f();
    for (var first = slice; first < count; first += 4u * SLICES) {
        let wanted = first + SLICES * vec4u(0u, 1u, 2u, 3u);
        let at = min(wanted, vec4u(count - 1u)) * width + min(entry, width - 1u);
        let values = vec4f(partials[at.x], partials[at.y], partials[at.z], partials[at.w]);
        sum += select(vec4f(), values, wanted < vec4u(count));
    }
    sum = sum_run(sum, thread % ENTRIES * SLICES + slice, SLICES);
    if slice == 0u && entry < width {
        sums[entry] = (sum.x + sum.y) + (sum.z + sum.w);
    }
}
