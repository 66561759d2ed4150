// X as the GPU holds it: in its own element type and units, four values to a vector.
// `src/engine/gpu/format.rs` describes the tiles. The host prepends IS_TILED, the type `Stored`
// of one vector, and `fn widen`, which calls one of the conversions below.

struct Format {
    columns: u32,
    // The base-2 logarithm of the quads in a tile. A quad is four rows.
    tile_shift: u32,
    // The vectors from one tile to the next or, if rows are stored whole, from one row to the next.
    tile_vectors: u32,
    // The vectors from one column of a tile to the next.
    column_vectors: u32,
}

// Kernels work on `(value - centre) * factor`. One of these serves four columns.
struct ColumnUnits {
    centre: vec4f,
    factor: vec4f,
}

@group(0) @binding(3) var<storage, read> data: array<Stored>;
@group(0) @binding(7) var<storage, read> column_units: array<ColumnUnits>;
@group(0) @binding(8) var<uniform> format: Format;

const FOUR = vec4u(0u, 1u, 2u, 3u);

fn from_f32(values: vec4f) -> vec4f {
    return values;
}

fn from_f16(words: vec2u) -> vec4f {
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn from_bf16(words: vec2u) -> vec4f {
    return bitcast<vec4f>((words.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
}

fn from_i8(word: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4u(word) << (24u - 8u * FOUR)) >> vec4u(24u));
}

fn from_u8(word: u32) -> vec4f {
    return vec4f((vec4u(word) >> (8u * FOUR)) & vec4u(0xffu));
}

// Where the first column of `quad` lies, if rows are tiled.
fn start_of(quad: u32) -> u32 {
    let tile = quad >> format.tile_shift;
    return tile * format.tile_vectors + quad - (tile << format.tile_shift);
}

// Columns `4 * vector` to `4 * vector + 3` of `quad`, one after another. Those past the last hold anything finite.
fn stored_block(quad: u32, vector: u32) -> mat4x4f {
    var at = (4u * quad + FOUR) * format.tile_vectors + vector;
    if IS_TILED {
        at = start_of(quad) + min(4u * vector + FOUR, vec4u(format.columns - 1u)) * format.column_vectors;
    }
    let block = mat4x4f(widen(data[at.x]), widen(data[at.y]), widen(data[at.z]), widen(data[at.w]));
    if IS_TILED {
        return block;
    }
    return transpose(block);
}

fn stored_value(row: u32, column: u32) -> f32 {
    if IS_TILED {
        return widen(data[start_of(row / 4u) + column * format.column_vectors])[row % 4u];
    }
    return widen(data[row * format.tile_vectors + column / 4u])[column % 4u];
}
