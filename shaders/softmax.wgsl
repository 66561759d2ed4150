// From the scores of all classes to the logarithms of their probabilities, for four rows at once.
// The kernel that includes this says where scores are kept, through `score_of` and `set_score`.

fn log_softmax(quad: u32) {
    var top = score_of(quad, 0u);
    for (var output = 1u; output < OUTPUTS; output++) {
        top = max(top, score_of(quad, output));
    }
    // The 1 of the top class is kept apart, so that a near certainty keeps its digits.
    var below = ZERO;
    var ties = -ONE;
    for (var output = 0u; output < OUTPUTS; output++) {
        let score = score_of(quad, output);
        below += select(ZERO, exp(score - top), score < top);
        ties += select(ONE, ZERO, score < top);
    }
    let total = log_one_plus(below + ties);
    for (var output = 0u; output < OUTPUTS; output++) {
        set_score(quad, output, (score_of(quad, output) - top) - total);
    }
}
