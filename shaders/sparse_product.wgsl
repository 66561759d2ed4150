// One level of the product of a sparse matrix and a vector for each output.
//
// The host cuts every row into pieces of at most 32 entries, and packs pieces into blocks, so each
// workgroup has the same work however the entries are spread. A level sums each piece. Where a row has
// several, the next level is the product that adds those up. `src/engine/gpu/sparse.rs` makes the levels.

struct Entry {
    index: u32,
    value: f32,
}

// The distances between the vectors of two outputs.
struct Strides {
    source: u32,
    sums: u32,
}

@group(0) @binding(0) var<storage, read> control: Control;
@group(0) @binding(1) var<storage, read> source: array<f32>;
@group(0) @binding(2) var<storage, read_write> sums: array<f32>;
@group(0) @binding(3) var<storage, read> entries: array<Entry>;
@group(0) @binding(4) var<uniform> strides: Strides;
// The first entry of each piece, and the first piece of each block. Both end with the total.
@group(0) @binding(5) var<storage, read> pieces: array<u32>;
@group(0) @binding(6) var<storage, read> blocks: array<u32>;

const LOADS = BLOCK_ENTRIES / THREADS;

// A gap after every 32 keeps neighbouring threads, whose pieces are often that long, on different banks.
var<workgroup> products: array<f32, BLOCK_ENTRIES + BLOCK_ENTRIES / 32u>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let block = group.z * groups.x + group.x;
    if control.stopped != 0u || block + 1u >= arrayLength(&blocks) {
        return;
    }
    let first = pieces[blocks[block]];
    let count = pieces[blocks[block + 1u]] - first;
    // A thread's entries are in flight together, and then what they point to. Spare loads repeat the first.
    var own: array<Entry, LOADS>;
    for (var i = 0u; i < LOADS; i++) {
        let k = i * THREADS + thread;
        own[i] = entries[select(0u, first + k, k < count)];
    }
    let piece = min(blocks[block] + thread, blocks[block + 1u]);
    let ends = vec2u(pieces[piece], pieces[min(piece + 1u, blocks[block + 1u])]) - first;
    for (var i = 0u; i < LOADS; i++) {
        own[i].value *= source[group.y * strides.source + own[i].index];
    }
    for (var i = 0u; i < LOADS; i++) {
        let k = i * THREADS + thread;
        products[k + k / 32u] = own[i].value;
    }
    workgroupBarrier();

    if piece < blocks[block + 1u] {
        var sum = 0.0;
        for (var k = ends.x; k < ends.y; k++) {
            sum += products[k + k / 32u];
        }
        sums[group.y * strides.sums + piece] = sum;
    }
}
