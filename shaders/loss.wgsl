// The loss of four rows at once. `src/problem/loss.rs` is the CPU's copy.

struct Loss {
    value: vec4f,
    derivative: vec4f,
}

fn loss(score: vec4f, wanted: vec4f) -> Loss {
    let residual = score - wanted;
    return Loss(0.5 * residual * residual, residual);
}
