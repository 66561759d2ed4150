// Each loss, for four rows at once. `src/problem/loss.rs` is the CPU's copy, and explains the formulas.
// The host appends `fn loss`, which calls the function that has the loss's name.

struct Loss {
    value: vec4f,
    derivative: vec4f,
    curvature: vec4f,
}

const ZERO = vec4f(0.0);
const ONE = vec4f(1.0);

// e^x - 1. Near 0 the built-in functions keep too few digits.
fn exp_less_one(x: vec4f) -> vec4f {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x / 5040.0));
    return select(exp(x) - 1.0, x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail))), abs(x) < vec4f(0.35));
}

// ln(1 + x) for x >= 0, by the series of 2 atanh(x / (2 + x)).
fn log_one_plus(x: vec4f) -> vec4f {
    let s = x / (2.0 + x);
    let q = s * s;
    let tail = 1.0 / 7.0 + q * (1.0 / 9.0 + q * (1.0 / 11.0 + q / 13.0));
    return select(log(1.0 + x), 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * tail))), x <= ONE);
}

fn squared(score: vec4f, wanted: vec4f, parameter: f32) -> Loss {
    let residual = score - wanted;
    return Loss(0.5 * residual * residual, residual, ONE);
}

fn huber(score: vec4f, wanted: vec4f, delta: f32) -> Loss {
    let residual = score - wanted;
    let derivative = clamp(residual, vec4f(-delta), vec4f(delta));
    let fraction = delta / max(abs(residual), vec4f(delta));
    return Loss(derivative * (residual - 0.5 * derivative), derivative, fraction * fraction);
}

fn logistic(score: vec4f, wanted: vec4f, parameter: f32) -> Loss {
    let side = 1.0 - 2.0 * wanted;
    let wrongness = side * score;
    let odds = exp(-abs(score));
    let derivative = side * select(odds, ONE, wrongness > ZERO) / (1.0 + odds);
    return Loss(max(wrongness, ZERO) + log_one_plus(odds), derivative, odds / ((1.0 + odds) * (1.0 + odds)));
}

// The score is a class's log-probability, and `wanted` is 1 on that class's rows.
fn multinomial(score: vec4f, wanted: vec4f, parameter: f32) -> Loss {
    let probability = exp(score);
    let less_one = exp_less_one(score);
    return Loss(-wanted * score, select(probability, less_one, wanted > ZERO), -probability * less_one);
}

fn poisson(score: vec4f, wanted: vec4f, parameter: f32) -> Loss {
    return tweedie(score, wanted, 1.0);
}

fn gamma(score: vec4f, wanted: vec4f, parameter: f32) -> Loss {
    return tweedie(score, wanted, 2.0);
}

// (e^(rate t) - 1) / rate
fn grown(rate: f32, t: vec4f) -> vec4f {
    if rate == 0.0 {
        return t;
    }
    return exp_less_one(rate * t) / rate;
}

fn tweedie(score: vec4f, wanted: vec4f, power: f32) -> Loss {
    let a = 2.0 - power;
    let b = 1.0 - power;
    let tiny = vec4f(select(exp(-50.0), exp(-25.0), a > 1.0));
    let logarithm = log(max(wanted, tiny));
    let sum_a = grown(a, score - logarithm);
    let sum_b = grown(b, score - logarithm);
    let base = exp(a * logarithm);
    let curvature = base * max(a * exp(a * (score - logarithm)) - b * exp(b * (score - logarithm)), ZERO);
    let positive = Loss(base * (sum_a - sum_b), base * (a * sum_a - b * sum_b), curvature);
    if a <= 0.0 {
        return positive;
    }
    let of_zero = exp(a * score);
    return Loss(
        select(of_zero / a, positive.value, wanted > tiny),
        select(of_zero, positive.derivative, wanted > tiny),
        select(a * of_zero, positive.curvature, wanted > tiny),
    );
}
