"""Fitting one problem, and the oracle's verdict on the result."""

import json
import time
from dataclasses import dataclass, fields
from types import SimpleNamespace

import numpy as np
from scipy import sparse

from downslope import _core
from downslope._inputs import Data, Options

from .oracle import Oracle
from .problems import CLASSES

#: The promise for each type of data, and for the points of a path.
TOLERANCES = {"float32": 1e-9, "float64": 1e-13, "path": 1e-6}
#: A fit that takes more iterations than this counts as one that did not converge.
MAX_ITERATIONS = 5000
#: These verdicts are right answers.
GOOD = ("optimum", "no-optimum")


@dataclass
class Outcome:
    verdict: str
    passes: int
    seconds: float
    detail: str = ""


def allowed_verdicts(problem):
    """Return the verdicts that the tests accept.

    Several far-out values in one row can put the optimum beyond float64, and a sign constraint can hide a
    separation. Such a fit may give up, but must say so.
    """
    may_give_up = problem.kind == "far-row" or problem.penalty == "positive"
    return (*GOOD, "not-converged", "gave-up") if may_give_up else GOOD


def _parameters(fit):
    intercepts = fit.model.intercepts
    return np.column_stack([np.reshape(fit.model.coefficients, (len(intercepts), -1)), intercepts])


def _fit(problem, device, penalty, start=None, search=None):
    classes = [str(label) for label in range(max(len(problem.truth), 2))] if problem.loss in CLASSES else []
    x = sparse.csr_matrix(problem.x) if "sparse" in problem.modes else problem.x
    data = Data(x, problem.y[:, None], problem.weights, problem.offsets, None, ["y"], classes)
    options = {field.name: None for field in fields(Options) if field.default is field.default_factory}
    options |= {
        "loss": (problem.loss, problem.parameter),
        "penalty": penalty,
        "start": start and _parameters(start),
        "device": device,
    }
    options |= {
        "against_sum": False,
        "frequency_weights": False,
        "gradient_descent": False,
        "seed": 0,
        "max_iter": MAX_ITERATIONS,
    }
    options |= {"intercept": problem.intercept, "positive": problem.penalty == "positive"}
    started = time.perf_counter()
    fit = _core.fit(data, Options(**options), search, None)
    return fit, time.perf_counter() - started


def _path(problem):
    """Return a search over three penalties that holds out every fourth row, and the list that gets its results."""
    rows, results = np.arange(len(problem.y), dtype=np.uintp), []
    is_test = (rows % 4 == 3) & (rows >= 12)
    penalties = [(factor * problem.l1, factor * problem.l2) for factor in (10, 1, 1 / 3)]
    if problem.l1 == problem.l2 == 0:
        penalties = [(0.0, 0.01), (0.0, 0.0), (0.0, 0.1)]

    def choose(figures, parameters):
        by_point = parameters.reshape(3, len(problem.truth), -1), figures.reshape(3, -1)
        results.extend(zip(penalties, *by_point, strict=True))
        return problem.l1, problem.l2

    splits = [[rows[~is_test], rows[is_test]]]
    search = SimpleNamespace(splits=splits, length=3, needs_largest_l1=False, penalties=lambda _: penalties)
    search.choose = choose
    return search, results


def _judge_path(problem, split, results):
    for penalty, parameters, (held_out, *_, converged) in results:
        oracle, test = Oracle(problem, *penalty, split[0]), Oracle(problem, 0, 0, split[1])
        if not converged:
            if not oracle.is_separable():
                yield "not-converged", f"on the path at {penalty}"
        elif not (excess := oracle.excess(parameters, TOLERANCES["path"])) <= 1:
            yield "FALSE", f"on the path at {penalty}: {excess:.1e} times the tolerance"
        elif 1e-12 < (loss := test.value(test.centred(parameters))) < 1e300 and not abs(held_out / loss - 1) < 1e-3:
            yield "FALSE", f"on the path at {penalty}: a held-out loss of {held_out:g} for {loss:g}"


def _judge(problem, fit, account):
    oracle = Oracle(problem, problem.l1, problem.l2)
    if not account["converged"]:
        if not oracle.is_separable():
            return "FALSE" if account["stop"] == "no_optimum" else "not-converged", fit.stop
        return "no-optimum" if account["stop"] == "no_optimum" else "gave-up", fit.stop
    parameters = _parameters(fit)
    if not (excess := oracle.excess(parameters, TOLERANCES[problem.x.dtype.name])) <= 1:
        return "FALSE", f"{excess:.1e} times the tolerance, but it says: {fit.stop}"
    is_saturated = np.abs(oracle.terms(oracle.scores(oracle.centred(parameters)))[1]).min() < 1e-7
    return "missed-separation" if is_saturated and oracle.is_separable() else "optimum", fit.stop


def run(problem, device="cpu"):
    """Fit `problem` at default settings, and return the outcome."""
    with np.errstate(all="ignore"):
        start = _fit(problem, device, (0.0, 10.0 ** (problem.seed % 5 - 4)))[0] if "warm" in problem.modes else None
        search, results = _path(problem) if "path" in problem.modes else (None, [])
        try:
            fit, seconds = _fit(problem, device, (problem.l1, problem.l2), start, search)
        except ValueError as error:
            return Outcome("error", 0, 0.0, str(error))
        account = json.loads(fit.account)
        verdicts = [*_judge_path(problem, search and search.splits[0], results), _judge(problem, fit, account)]
    verdict, detail = min(verdicts, key=lambda own: (own[0] != "FALSE", own[0] in GOOD))
    return Outcome(verdict, account["passes"], seconds, detail)
