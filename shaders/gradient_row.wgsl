// The fused pass for wide rows, of which a workgroup's registers hold only one.
//
// A vector holds four columns of that row. Each thread keeps its share of the slopes and of the
// gradient in registers from row to row: X is read once.

const LOADS = (ROW_VECTORS + THREADS - 1u) / THREADS;

// Whether this thread has a vector for load `k`. Only the last load can lack one.
fn has_vector(k: u32, thread: u32) -> bool {
    return (k + 1u) * THREADS <= ROW_VECTORS || k * THREADS + thread < ROW_VECTORS;
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    invocation: Invocation,
) {
    if control.stopped != 0u {
        return;
    }
    let thread = thread_index(invocation);

    let intercept = parameter(0u, COLUMNS);
    var slopes: array<vec4f, LOADS>;
    for (var k = 0u; k < LOADS; k++) {
        if has_vector(k, thread) {
            slopes[k] = parameters[k * THREADS + thread];
        }
    }

    var gradient: array<vec4f, LOADS>;
    var totals = vec4f();
    var x: array<vec4f, LOADS>;
    for (var row = group.x; row < shard.rows; row += groups.x) {
        // As in `gradient_tile.wgsl`, no branch comes between the loads.
        let own = labels_of_row(row);
        for (var k = 0u; k < LOADS; k++) {
            x[k] = centred_vector(row, select(0u, k * THREADS + thread, has_vector(k, thread)));
        }

        var products = vec4f();
        for (var k = 0u; k < LOADS; k++) {
            products = fma(x[k], slopes[k], products);
        }
        let score = sum_lanes(vec4f(dot(products, vec4f(1.0))), invocation).x + intercept;
        let this_row = row_totals(own, score);
        for (var k = 0u; k < LOADS; k++) {
            gradient[k] = fma(this_row.xxxx, x[k], gradient[k]);
        }
        totals += this_row;
    }

    for (var k = 0u; k < LOADS; k++) {
        write_gradient(group.x, 0u, 4u * (k * THREADS + thread), 1u, COLUMNS, gradient[k]);
    }
    if thread == 0u {
        write_totals(group.x, 0u, totals);
    }
}
