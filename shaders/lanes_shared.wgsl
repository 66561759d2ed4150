// Adds up the LANES threads that share a row, through workgroup memory and two barriers.

// Threads `t`, `t + TEAMS`, `t + 2 * TEAMS`, ... are one team.
const TEAMS = THREADS / LANES;
// The first level leaves this many sums a team, and every thread reads them all.
// More would lengthen those reads; fewer, the first level.
const FAN = min(LANES, 8u);

struct Invocation {
    @builtin(local_invocation_index) index: u32,
}

var<workgroup> first_level: array<vec4f, THREADS>;
var<workgroup> second_level: array<vec4f, FAN * TEAMS>;

fn thread_index(invocation: Invocation) -> u32 {
    return invocation.index;
}

// Every thread of the workgroup must call this. Each gets the sum over its team.
fn sum_lanes(value: vec4f, invocation: Invocation) -> vec4f {
    if LANES == 1u {
        return value;
    }
    let thread = invocation.index;
    first_level[thread] = value;
    workgroupBarrier();
    if thread < FAN * TEAMS {
        var near = vec4f();
        for (var k = 0u; k < LANES / FAN; k++) {
            near += first_level[thread + k * FAN * TEAMS];
        }
        second_level[thread] = near;
    }
    workgroupBarrier();

    var sum = vec4f();
    for (var k = 0u; k < FAN; k++) {
        sum += second_level[thread % TEAMS + k * TEAMS];
    }
    return sum;
}
