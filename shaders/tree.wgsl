// A sum or a maximum over neighbouring threads, in a fixed order.

var<workgroup> tree: array<vec4f, THREADS>;

// Every thread of the workgroup must call this. Each gets the result for its run of `run` threads,
// which is a power of two.
fn combine_run(value: vec4f, thread: u32, run: u32, is_sum: bool) -> vec4f {
    if run == 1u {
        return value;
    }
    tree[thread] = value;
    for (var half_run = run / 2u; half_run > 0u; half_run /= 2u) {
        workgroupBarrier();
        if thread % run < half_run {
            let other = tree[thread + half_run];
            tree[thread] = select(max(tree[thread], other), tree[thread] + other, is_sum);
        }
    }
    workgroupBarrier();
    let combined = tree[thread - thread % run];
    workgroupBarrier();
    return combined;
}

fn sum_run(value: vec4f, thread: u32, run: u32) -> vec4f {
    return combine_run(value, thread, run, true);
}

fn largest_of_run(value: vec4f, thread: u32, run: u32) -> vec4f {
    return combine_run(value, thread, run, false);
}
