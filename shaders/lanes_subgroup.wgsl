// Adds up a whole workgroup that shares a row, by subgroup shuffles and one barrier. It holds for any
// subgroup size from 4 up; SUBGROUP is that size if the host knows it, and else 0.
// `lanes_shared.wgsl` does without subgroups.

struct Invocation {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

// Two halves used in turn, so that a call need not wait for the readers of the call before.
var<workgroup> exchange: array<array<vec4f, THREADS / 4u>, 2>;
var<private> turn: u32;

fn subgroup_size(invocation: Invocation) -> u32 {
    return select(SUBGROUP, invocation.size, SUBGROUP == 0u);
}

fn thread_index(invocation: Invocation) -> u32 {
    return invocation.subgroup * subgroup_size(invocation) + invocation.lane;
}

fn sum_subgroup(value: vec4f, size: u32) -> vec4f {
    var sum = value;
    for (var distance = 1u; distance < size; distance *= 2u) {
        sum += subgroupShuffleXor(sum, distance);
    }
    return sum;
}

// Every thread of the workgroup must call this. Each gets the sum over all.
fn sum_lanes(value: vec4f, invocation: Invocation) -> vec4f {
    let size = subgroup_size(invocation);
    let near = sum_subgroup(value, size);
    turn ^= 1u;
    if invocation.lane == 0u {
        exchange[turn][invocation.subgroup] = near;
    }
    workgroupBarrier();

    var far = vec4f();
    for (var slot = invocation.lane; slot < THREADS / size; slot += size) {
        far += exchange[turn][slot];
    }
    return sum_subgroup(far, size);
}
