// Copies chosen rows and columns of one buffer of X into a column-major block of f32, in other units.

struct ChosenRow {
    row: u32,
    factor: f32,
}

struct ChosenColumn {
    // A number past the last column stands for a column of zeros.
    column: u32,
    centre: f32,
    factor: f32,
}

// The rows of X that this buffer holds.
struct Held {
    first: u32,
    rows: u32,
}

@group(0) @binding(0) var<storage, read> chosen_rows: array<ChosenRow>;
@group(0) @binding(1) var<storage, read> chosen_columns: array<ChosenColumn>;
@group(0) @binding(2) var<storage, read_write> gathered: array<f32>;
@group(0) @binding(4) var<uniform> held: Held;

// A thread copies COLUMNS_PER_THREAD neighbouring values of one row.
@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) global: vec3u) {
    let height = arrayLength(&chosen_rows);
    let chosen = chosen_rows[min(global.x, height - 1u)];
    // A row before the first wraps around to a large number.
    let row = chosen.row - held.first;
    if global.x >= height || row >= held.rows {
        return;
    }
    for (var k = 0u; k < COLUMNS_PER_THREAD; k++) {
        let place = min(global.y * COLUMNS_PER_THREAD + k, arrayLength(&chosen_columns) - 1u);
        let own = chosen_columns[place];
        let value = select(0.0, stored_value(row, min(own.column, format.columns - 1u)), own.column < format.columns);
        // A row without weight may hold anything, and 0 * infinity is not 0.
        gathered[place * height + global.x] = select(0.0, (value - own.centre) * own.factor * chosen.factor, chosen.factor != 0.0);
    }
}
