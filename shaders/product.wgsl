// The operands of a matrix product: result[line][m] = sum over k of left(m, k) * right[line][k].
//
// The left operand is a block of rows of X. Scores are products in which m is a row and k a column.
// If IS_TRANSPOSED, m is a column and k a row, which gives gradients, moments and Gram matrices. The rows
// are then cut into slices, each with its own partial result, which keeps the sums in f32 short.
// A workgroup takes TILE_M values of m, TILE_LINES lines and one slice, DEPTH values of k at a time.

struct Product {
    // The block of X.
    first_quad: u32,
    rows: u32,
    // The lines of `right`, and the vectors from one to the next.
    lines: u32,
    line_vectors: u32,
    // The vectors of k in one slice.
    slice_vectors: u32,
    // The distances in `result` between lines and between slices.
    line_stride: u32,
    slice_stride: u32,
    // Whether it adds to what `result` holds.
    accumulates: u32,
}

@group(0) @binding(0) var<uniform> product: Product;
@group(0) @binding(1) var<storage, read> right: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;

const STEP_VECTORS = DEPTH / 4u;
const RIGHT_LOADS = (TILE_LINES * STEP_VECTORS + THREADS - 1u) / THREADS;

// The vectors of k from the first of `slice` to the one after its last.
fn slice_bounds(slice: u32) -> vec2u {
    let vectors = (select(format.columns, product.rows, IS_TRANSPOSED) + 3u) / 4u;
    return min(vec2u(slice, slice + 1u) * product.slice_vectors, vec2u(vectors));
}

// Four values of k for each of four values of m. All that lies outside the block of X is 0.
fn left_block(m_vector: u32, k_vector: u32) -> mat4x4f {
    let quad = select(m_vector, k_vector, IS_TRANSPOSED);
    let vector = select(k_vector, m_vector, IS_TRANSPOSED);
    let loaded_vector = min(vector, (format.columns - 1u) / 4u);
    var block = stored_block(product.first_quad + min(quad, (product.rows - 1u) / 4u), loaded_vector);
    let units = column_units[loaded_vector];
    for (var j = 0u; j < 4u; j++) {
        var values = (block[j] - units.centre[j]) * units.factor[j];
        if IS_SQUARED {
            values *= values;
        }
        let rows = select(0u, product.rows, 4u * vector + j < format.columns);
        block[j] = select(vec4f(), values, 4u * quad + FOUR < vec4u(rows));
    }
    if IS_TRANSPOSED {
        return block;
    }
    return transpose(block);
}

// Four values of k of one line, or zeros from vector `end` on.
fn right_vector(line: u32, k_vector: u32, end: u32) -> vec4f {
    let values = right[min(line, product.lines - 1u) * product.line_vectors + min(k_vector, end - 1u)];
    return select(vec4f(), values, k_vector < end);
}

fn store(slice: u32, line: u32, m: u32, value: f32) {
    if line >= product.lines || m >= select(product.rows, format.columns, IS_TRANSPOSED) {
        return;
    }
    let at = slice * product.slice_stride + line * product.line_stride + m;
    if !IS_TRANSPOSED {
        // A line of parameters ends with its intercept.
        result[at] = value + right[line * product.line_vectors + format.columns / 4u][format.columns % 4u];
    } else if product.accumulates != 0u {
        result[at] += value;
    } else {
        result[at] = value;
    }
}
