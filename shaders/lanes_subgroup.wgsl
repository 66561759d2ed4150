// Adds up the LANES threads that share a row, by subgroup shuffles and one barrier.
// It holds for any subgroup size from 4 up. `lanes_shared.wgsl` does without subgroups.

// Threads `t`, `t + TEAMS`, `t + 2 * TEAMS`, ... are one team.
const TEAMS = THREADS / LANES;
const SLOTS = min(THREADS, THREADS / 4u * TEAMS);

struct Invocation {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

// Two halves used in turn, so that a call need not wait for the readers of the call before.
var<workgroup> exchange: array<array<vec4f, SLOTS>, 2>;
var<private> turn: u32;

fn thread_index(invocation: Invocation) -> u32 {
    return invocation.subgroup * invocation.size + invocation.lane;
}

fn sum_team_in_subgroup(value: vec4f, size: u32) -> vec4f {
    var sum = value;
    for (var distance = TEAMS; distance < size; distance *= 2u) {
        sum += subgroupShuffleXor(sum, distance);
    }
    return sum;
}

// Every thread of the workgroup must call this. Each gets the sum over its team.
fn sum_lanes(value: vec4f, invocation: Invocation) -> vec4f {
    if LANES == 1u {
        return value;
    }
    let thread = thread_index(invocation);
    // After the shuffles, each run of `span` threads holds one sum for each team.
    let span = max(TEAMS, invocation.size);
    let near = sum_team_in_subgroup(value, invocation.size);
    turn ^= 1u;
    if thread % span < TEAMS {
        exchange[turn][thread / span * TEAMS + thread % TEAMS] = near;
    }
    workgroupBarrier();

    var far = vec4f();
    for (var slot = thread % span; slot < THREADS / span * TEAMS; slot += span) {
        far += exchange[turn][slot];
    }
    return sum_team_in_subgroup(far, invocation.size);
}
