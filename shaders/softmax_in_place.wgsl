// The softmax of four rows by one thread. The kernel that includes this says where scores are kept,
// through `score_of` and `set_score`.

fn log_softmax(quad: u32) {
    var top = score_of(quad, 0u);
    for (var output = 1u; output < OUTPUTS; output++) {
        top = max(top, score_of(quad, output));
    }
    var terms = SoftmaxTerms();
    for (var output = 0u; output < OUTPUTS; output++) {
        terms = add_class(terms, score_of(quad, output), top);
    }
    let logarithm = log_of_sum(terms);
    for (var output = 0u; output < OUTPUTS; output++) {
        set_score(quad, output, log_probability(score_of(quad, output), top, logarithm));
    }
}
