// Puts a piece of X that was uploaded byte for byte into the format of `stored.wgsl`.
// A thread makes one vector, which is ELEMENT_BYTES words long. What pads a tile becomes 0.

struct Piece {
    rows: u32,
    // The distances in `source` between rows and between columns, in elements.
    down: u32,
    across: u32,
    // The vectors that it fills.
    first_vector: u32,
    vectors: u32,
}

@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> arranged: array<u32>;
@group(0) @binding(2) var<uniform> piece: Piece;

const BITS = 8u * ELEMENT_BYTES;
const PER_WORD = 4u / ELEMENT_BYTES;

fn bits_of(row: u32, column: u32) -> u32 {
    let is_inside = row < piece.rows && column < format.columns;
    let at = select(0u, row * piece.down + column * piece.across, is_inside);
    return select(0u, extractBits(source[at / PER_WORD], at % PER_WORD * BITS, BITS), is_inside);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) global: vec3u) {
    if global.x >= piece.vectors {
        return;
    }
    let tile = global.x / format.tile_vectors;
    let place = global.x % format.tile_vectors;
    var rows = vec4u(tile);
    var columns = 4u * place + FOUR;
    if IS_TILED {
        rows = 4u * ((tile << format.tile_shift) + place % format.column_vectors) + FOUR;
        columns = vec4u(place >> format.tile_shift);
    }
    for (var word = 0u; word < ELEMENT_BYTES; word++) {
        var bits = 0u;
        for (var k = 0u; k < PER_WORD; k++) {
            bits |= bits_of(rows[word * PER_WORD + k], columns[word * PER_WORD + k]) << (k * BITS);
        }
        arranged[(piece.first_vector + global.x) * ELEMENT_BYTES + word] = bits;
    }
}
