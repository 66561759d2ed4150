"""Fits on a real cluster, whose workers are processes of these tests on the loopback address."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import downslope
from downslope import _cluster

# Uneven, and one is empty.
CHUNKS = (1, 9000, 0, 999, 30_000)


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    x = random.standard_normal((40_000, 5)) + random.standard_normal((40_000, 1))
    y = x @ random.standard_normal(5) + random.standard_normal(40_000)
    # So some partitions never see some classes.
    return x[y.argsort()], np.sort(y)


def lazy(values):
    return da.from_array(values, chunks=(CHUNKS, *values.shape[1:]))


def target(y, kind):
    labels = np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])]
    return {
        "amount": y,
        "two targets": np.column_stack([y, y**2]),
        "count": np.abs(y).round(),
        "two classes": y > 0,
    }.get(kind, labels)


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (downslope.LinearRegression(), "amount"),
        (downslope.Ridge(500), "two targets"),
        (downslope.Lasso(0.3), "amount"),
        (downslope.PoissonRegressor(alpha=0.1), "count"),
        (downslope.LogisticRegression(C=0.01), "two classes"),
        (downslope.LogisticRegression(class_weight="balanced"), "three classes"),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_fit_is_that_of_one_machine(client, rows, estimator, kind, weighted):
    x, y = rows[0], target(rows[1], kind)
    # One partition has no weight at all.
    weights = np.where(np.arange(40_000) // 1000 == 9, 0, np.arange(40_000) % 5 + 1.0) if weighted else None
    ours, expected = clone(estimator).fit(lazy(x), lazy(y), weights), clone(estimator).fit(x, y, weights)
    assert_allclose(ours.report_["objective"], expected.report_["objective"], rtol=1e-12)
    assert_allclose(ours.coef_, expected.coef_, atol=1e-5, strict=True)
    assert ours.report_["rows"] == expected.report_["rows"]
    assert ours.report_["device"]["name"].startswith("a cluster of")
    for method in {"predict", "predict_proba", "decision_function"} & set(dir(ours)):
        predicted = getattr(ours, method)(lazy(x))
        assert isinstance(predicted, da.Array)
        assert_array_equal(predicted.compute(), getattr(ours, method)(x), strict=True)


def test_frames_keep_their_names_and_take_offsets(client, rows):
    table = pd.DataFrame(rows[0], columns=list("abcde")).assign(claims=np.abs(rows[1]).round())
    frame = dd.from_pandas(table, npartitions=7)
    frame, table = frame[frame.a < 1], table[table.a < 1]
    ours, expected = (
        downslope.PoissonRegressor().fit(t[list("abc")], t.claims, offset=t.d / 9) for t in (frame, table)
    )
    assert_allclose(ours.coef_, expected.coef_, atol=1e-6)
    assert list(ours.report_["coefficients"]) == list("abc")
    found = ours.predict(frame[list("abc")], offset=frame.d / 9).compute()
    assert_allclose(found, ours.predict(table[list("abc")], offset=table.d / 9))
    assert_allclose(*(ours.score(t[list("abc")], t.claims, offset=t.d / 9) for t in (frame, table)))
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(frame[list("cba")])


def test_sparse_partitions_on_each_workers_gpu(client, rows, gpu):
    x, y = np.where(rows[0] > 1, rows[0], 0), rows[1] > 0
    ours = downslope.LogisticRegression(device="gpu").fit(lazy(x).map_blocks(sparse.csr_matrix), y)
    assert_allclose(ours.coef_, downslope.LogisticRegression().fit(x, y).coef_, atol=1e-5)
    assert ours.report_["gpu_passes"] > 0


def test_without_a_client_the_partitions_stay_in_this_process(rows):
    assert_allclose(downslope.Ridge().fit(*map(lazy, rows)).coef_, downslope.Ridge().fit(*rows).coef_, atol=1e-6)


def test_workers_of_one_host_take_different_gpus():
    first = _cluster.slots({}, ["tcp://a:1", "tcp://a:2", "tcp://a:3", "tcp://b:1"])
    assert list(first.values()) == [0, 1, 2, 0]
    assert _cluster.slots(first, ["tcp://a:0", "tcp://a:1", "tcp://a:3"])["tcp://a:0"] == 1


def test_bad_input_is_named(client, rows):
    x, y = rows[0].copy(), rows[1]
    with pytest.raises(ValueError, match="one machine"):
        downslope.LassoCV().fit(lazy(x), y)
    with pytest.raises(ValueError, match="one machine"):
        downslope.LinearRegression(std_errors=True).fit(lazy(x), y)
    with pytest.raises(ValueError, match="40000 rows but y has 5"):
        downslope.Ridge().fit(lazy(x), y[:5])
    x[10_003, 2] = np.nan
    with pytest.raises(ValueError, match=r"in partition 4: X\[3, 2\] is NaN"):
        downslope.Ridge().fit(lazy(x), y)


@pytest.fixture
def kill(monkeypatch, client):
    """Kill a worker that holds partitions just before the fit's fourth question, and return the questions asked."""
    asked, ask = [], _cluster.Cluster.ask

    def ask_after_killing(self, request):
        asked.append(request)
        if len(asked) == 4:
            worker = max(self._homes, key=lambda worker: len(self._homes[worker]))
            os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)
        return ask(self, request)

    monkeypatch.setattr(_cluster.Cluster, "ask", ask_after_killing)
    return asked


def test_a_worker_killed_mid_fit_has_its_rows_made_again(rows, kill):
    x, y = rows[0], rows[1] > 0
    ours = downslope.LogisticRegression().fit(lazy(x), lazy(y))
    assert len(kill) > 4
    assert_allclose(
        ours.report_["objective"], downslope.LogisticRegression().fit(x, y).report_["objective"], rtol=1e-12
    )


def test_a_worker_that_dies_with_its_answer_unsent_is_replaced(client, rows, monkeypatch, tmp_path):
    class Fatal:
        def __reduce__(self):
            os._exit(1)

    def answer_or_die_sending(*arguments):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return _cluster._answer(*arguments)
        return Fatal()

    monkeypatch.setattr(_cluster, "_answer", answer_or_die_sending)
    assert_allclose(downslope.Ridge().fit(*map(lazy, rows)).coef_, downslope.Ridge().fit(*rows).coef_, atol=1e-6)
    assert (tmp_path / "died").exists()


def test_a_panic_on_a_worker_reaches_the_caller(client, rows, monkeypatch):
    class Panic(BaseException):
        """As one from Rust, it is no `Exception`."""

    def panic(*_):
        raise Panic("on a worker")

    monkeypatch.setattr(_cluster, "_answer", panic)
    with pytest.raises(Panic, match="on a worker"):
        downslope.Ridge().fit(*map(lazy, rows))


def test_rows_that_cannot_be_made_again_are_an_error(client, rows, kill):
    pieces = client.scatter(np.split(rows[0], 4), hash=False)
    x = da.concatenate([da.from_delayed(piece, (10_000, 5), float) for piece in pieces])
    with pytest.raises(downslope.ClusterError, match="cannot make it again"):
        downslope.LogisticRegression().fit(x, rows[1] > 0)


def test_rows_that_come_back_as_others_are_an_error(rows, kill):
    unseeded = dask.delayed(lambda: np.random.default_rng().standard_normal((10_000, 5)))
    x = da.concatenate([da.from_delayed(unseeded(), (10_000, 5), float) for _ in range(4)])
    with pytest.raises(downslope.ClusterError, match="came out otherwise"):
        downslope.LogisticRegression(solver="gd").fit(x, rows[1] > 0)


def test_a_step_that_kills_every_worker_is_given_up(client, rows, monkeypatch):
    monkeypatch.setattr(_cluster, "_answer", lambda *_: os._exit(1))
    with dask.config.set({"distributed.scheduler.allowed-failures": 1}), pytest.raises(downslope.ClusterError):
        downslope.Ridge().fit(*map(lazy, rows))


def test_a_cluster_with_no_worker_is_an_error(rows):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 0}
    with (
        LocalCluster(**options) as empty,
        Client(empty),
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(downslope.ClusterError, match="no worker"),
    ):
        downslope.Ridge().fit(*map(lazy, rows))
