// Rows too wide for a workgroup's registers are read twice: by rows for their residuals, then by
// columns for the gradient.

// The totals of each row, from the first sweep to the second.
@group(0) @binding(5) var<storage, read_write> residuals: array<vec4f>;

// Loads issued together. More hide more latency, and cost registers.
const IN_FLIGHT = 4u;

@compute @workgroup_size(THREADS)
fn by_rows(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    invocation: Invocation,
) {
    if control.stopped != 0u {
        return;
    }
    let thread = thread_index(invocation);
    for (var row = group.x; row < shard.rows; row += groups.x) {
        var products = vec4f();
        for (var first = thread; first < ROW_VECTORS; first += IN_FLIGHT * THREADS) {
            for (var k = 0u; k < IN_FLIGHT; k++) {
                let wanted = first + k * THREADS;
                let vector = min(wanted, ROW_VECTORS - 1u);
                products += select(vec4f(), centred_vector(row, vector) * parameters[vector], wanted == vector);
            }
        }
        let score = sum_lanes(vec4f(dot(products, vec4f(1.0))), invocation).x + parameter(0u, COLUMNS);
        if thread == 0u {
            residuals[row] = row_totals(labels_of_row(row), score);
        }
    }
}

// A thread takes four columns of every `groups.y`-th row.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(global_invocation_id) global: vec3u,
) {
    if control.stopped != 0u || global.x >= ROW_VECTORS {
        return;
    }
    var gradient = vec4f();
    var totals = vec4f();
    for (var first = group.y; first < shard.rows; first += IN_FLIGHT * groups.y) {
        for (var k = 0u; k < IN_FLIGHT; k++) {
            let wanted = first + k * groups.y;
            let row = min(wanted, shard.rows - 1u);
            let this_row = select(vec4f(), residuals[row], wanted == row);
            gradient = fma(this_row.xxxx, centred_vector(row, global.x), gradient);
            totals += this_row;
        }
    }
    write_gradient(group.y, 0u, 4u * global.x, 1u, COLUMNS, gradient);
    if global.x == 0u {
        write_totals(group.y, 0u, totals);
    }
}
