// Ends every compute pass. The host counts those too, and so notices one that the driver has dropped.

@group(0) @binding(0) var<storage, read_write> passes: u32;

@compute @workgroup_size(1)
fn main() {
    passes += 1u;
}
