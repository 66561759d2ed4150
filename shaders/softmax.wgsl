// From the scores of all classes to the logarithms of their probabilities, for four rows at once.

// The sum of `exp(score - top)`. The 1 of each top class is kept apart, so that a near certainty keeps its digits.
struct SoftmaxTerms {
    below: vec4f,
    tops: vec4f,
}

fn add_class(terms: SoftmaxTerms, score: vec4f, top: vec4f) -> SoftmaxTerms {
    return SoftmaxTerms(terms.below + select(ZERO, exp(score - top), score < top), terms.tops + select(ONE, ZERO, score < top));
}

// Metal's fast arithmetic may regroup a sum, but not across `max` or `min`, which change nothing here.
fn log_of_sum(terms: SoftmaxTerms) -> vec4f {
    return log_one_plus(terms.below + max(terms.tops - 1.0, ZERO));
}

fn log_probability(score: vec4f, top: vec4f, logarithm: vec4f) -> vec4f {
    return min(score - top, ZERO) - logarithm;
}
