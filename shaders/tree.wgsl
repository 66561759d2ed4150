// A sum over neighbouring threads, in a fixed order.

var<workgroup> tree: array<vec4f, THREADS>;

// Every thread of the workgroup must call this. Each gets the sum over its run of `run` threads,
// which is a power of two.
fn sum_run(value: vec4f, thread: u32, run: u32) -> vec4f {
    if run == 1u {
        return value;
    }
    tree[thread] = value;
    for (var half_run = run / 2u; half_run > 0u; half_run /= 2u) {
        workgroupBarrier();
        if thread % run < half_run {
            tree[thread] += tree[thread + half_run];
        }
    }
    workgroupBarrier();
    let sum = tree[thread - thread % run];
    workgroupBarrier();
    return sum;
}
