// The product of `product.wgsl` on matrix units, which multiply f16 and add in f32.
//
// Each operand is split into a high f16 and the remainder. Three products, or two if X IS_EXACT in f16,
// then give the accuracy of f32. A subgroup takes a patch of PATCH_M by PATCH_LINES square tiles of this
// SIDE. The host prepends their types: `Left`, `Right` and `Sum`.

// For each slice and line, the power of two that brings `right` into the range of f16. See `line_scales.wgsl`.
@group(0) @binding(4) var<storage, read> line_scales: array<f32>;

const SUBGROUPS = THREADS / SUBGROUP;
const PATCHES_DOWN = TILE_M / (SIDE * PATCH_M);
const LEFT_BLOCKS = TILE_M / 4u * STEP_VECTORS;
const LEFT_LOADS = (LEFT_BLOCKS + THREADS - 1u) / THREADS;
// Padding puts the lines of a tile on different banks, and keeps each on a 16-byte boundary.
const STRIDE = DEPTH + 8u;
// The remainder is multiplied by this, so that it underflows no sooner than the high part.
const REMAINDER_SCALE = 2048.0;
// Only a row without weight can exceed this.
const LARGEST = 32768.0;
// Below this, f16 has fewer bits, so the whole value counts as the remainder.
const LEAST_NORMAL = 1.0 / 16384.0;

// The left operand, and then the right one, with k running along each line.
var<workgroup> high: array<f16, (TILE_M + TILE_LINES) * STRIDE>;
var<workgroup> low: array<f16, (TILE_M + TILE_LINES) * STRIDE>;
var<workgroup> finished: array<f32, SUBGROUPS * SIDE * SIDE>;

fn scale_of(slice: u32, line: u32) -> f32 {
    return line_scales[slice * product.lines + min(line, product.lines - 1u)];
}

// Both operands of a Gram matrix are the same lines. Any other left operand is in standard units.
fn left_scale_of(slice: u32, m: u32) -> f32 {
    return select(1.0, scale_of(slice, m), IS_SYMMETRIC);
}

fn split(line: u32, vector: u32, values: vec4f, has_remainder: bool) {
    // Compilers take a conversion to f16 and back for no change, so the rounding to its 11 bits is done by hand.
    let leading = bitcast<vec4f>((bitcast<vec4u>(values) + 0x1000u) & vec4u(0xffffe000u));
    let exact = select(leading, vec4f(), abs(values) < vec4f(LEAST_NORMAL));
    let rounded = vec4<f16>(select(values, exact, has_remainder));
    let remainders = vec4<f16>((values - exact) * REMAINDER_SCALE);
    for (var k = 0u; k < 4u; k++) {
        high[line * STRIDE + 4u * vector + k] = rounded[k];
        if has_remainder {
            low[line * STRIDE + 4u * vector + k] = remainders[k];
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    // A Gram matrix needs only the entries with m >= line. After `&&`, naga would not know that all threads agree.
    if IS_SYMMETRIC & ((group.x + 1u) * TILE_M <= group.y * TILE_LINES) {
        return;
    }
    // If subgroups are smaller than the host assumed, the spare ones repeat the work of others.
    let own = subgroup % SUBGROUPS;
    let own_m = own % PATCHES_DOWN * PATCH_M * SIDE;
    let own_line = own / PATCHES_DOWN * PATCH_LINES * SIDE;
    let loaded = thread % STEP_VECTORS;
    let bounds = slice_bounds(group.z);
    var sums: array<Sum, PATCH_M * PATCH_LINES>;
    for (var first = bounds.x; first < bounds.y; first += STEP_VECTORS) {
        // All loads are issued before any is stored, so that they are in flight together.
        var lines: array<vec4f, RIGHT_LOADS>;
        for (var i = 0u; i < RIGHT_LOADS; i++) {
            let line = group.y * TILE_LINES + (i * THREADS + thread) / STEP_VECTORS;
            lines[i] = right_vector(line, first + loaded, bounds.y) * scale_of(group.z, line);
        }
        var blocks: array<mat4x4f, LEFT_LOADS>;
        for (var i = 0u; i < LEFT_LOADS; i++) {
            blocks[i] = left_block(group.x * (TILE_M / 4u) + (i * THREADS + thread) / STEP_VECTORS, first + loaded);
        }
        workgroupBarrier();
        for (var i = 0u; i < RIGHT_LOADS; i++) {
            let line = (i * THREADS + thread) / STEP_VECTORS;
            if line < TILE_LINES {
                split(TILE_M + line, loaded, lines[i], true);
            }
        }
        for (var i = 0u; i < LEFT_LOADS; i++) {
            for (var j = 0u; j < 4u; j++) {
                let m = 4u * ((i * THREADS + thread) / STEP_VECTORS) + j;
                let values = blocks[i][j] * left_scale_of(group.z, group.x * TILE_M + m);
                if m < TILE_M {
                    split(m, loaded, clamp(values, vec4f(-LARGEST), vec4f(LARGEST)), !IS_EXACT);
                }
            }
        }
        workgroupBarrier();

        // Some units round their sums towards zero. Each step therefore starts from 0, and is added in ordinary f32.
        for (var i = 0u; i < PATCH_M; i++) {
            for (var j = 0u; j < PATCH_LINES; j++) {
                let left_start = (own_m + i * SIDE) * STRIDE;
                let right_start = (TILE_M + own_line + j * SIDE) * STRIDE;
                var step = Sum();
                for (var k = 0u; k < DEPTH; k += SIDE) {
                    let left = coopLoadT<Left>(&high[left_start + k], STRIDE);
                    step = coopMultiplyAdd(left, coopLoad<Right>(&low[right_start + k], STRIDE), step);
                    if !IS_EXACT {
                        let remainders = coopLoadT<Left>(&low[left_start + k], STRIDE);
                        step = coopMultiplyAdd(remainders, coopLoad<Right>(&high[right_start + k], STRIDE), step);
                    }
                }
                step = step * f32(1.0 / REMAINDER_SCALE);
                for (var k = 0u; k < DEPTH; k += SIDE) {
                    let left = coopLoadT<Left>(&high[left_start + k], STRIDE);
                    step = coopMultiplyAdd(left, coopLoad<Right>(&high[right_start + k], STRIDE), step);
                }
                sums[i * PATCH_LINES + j] = sums[i * PATCH_LINES + j] + step;
            }
        }
    }

    // One tile of each patch at a time goes through workgroup memory, where threads can unscale it.
    for (var tile = 0u; tile < PATCH_M * PATCH_LINES; tile++) {
        workgroupBarrier();
        coopStore(sums[tile], &finished[own * SIDE * SIDE], SIDE);
        workgroupBarrier();
        for (var at = thread; at < SUBGROUPS * SIDE * SIDE; at += THREADS) {
            let owner = at / (SIDE * SIDE);
            let m = group.x * TILE_M + (owner % PATCHES_DOWN * PATCH_M + tile / PATCH_LINES) * SIDE + at % SIDE;
            let line = group.y * TILE_LINES + (owner / PATCHES_DOWN * PATCH_LINES + tile % PATCH_LINES) * SIDE + at / SIDE % SIDE;
            store(group.z, line, m, finished[at] / scale_of(group.z, line) / left_scale_of(group.z, m));
        }
    }
}
