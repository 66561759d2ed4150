// The importance of four rows, a byte each. `src/engine/importance.rs` is the CPU's copy, and explains it.

fn packed_importance(weights: vec4f, sizes: vec4f) -> u32 {
    let codes = bitcast<vec4i>(bitcast<vec4u>(weights * sizes) >> vec4u(21u)) - (127 - 24) * 4;
    let bytes = vec4u(select(vec4i(0), clamp(codes, vec4i(1), vec4i(255)), weights > vec4f(0.0)));
    return bytes.x | (bytes.y << 8u) | (bytes.z << 16u) | (bytes.w << 24u);
}
