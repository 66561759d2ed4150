"""The number of threads follows the user's limits, and none that Dask meant for its workers."""

import os
import re
import subprocess
import sys

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from downslope import Ridge, _core

CORES = _core.available_cores()
pytestmark = pytest.mark.skipif(CORES < 2, reason="needs two cores")

WITH_A_LOCAL_CLUSTER = """
from distributed import Client, LocalCluster

def device(n_jobs=None):
    from downslope import Ridge
    return Ridge(n_jobs=n_jobs, device="cpu").fit([[0], [1]], [0, 1]).report_["device"]["name"]

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1, "threads_per_worker": 3}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        import dask.array as da
        from downslope import Ridge
        rows = da.arange(8.0, chunks=4)
        shares = Ridge(device="cpu").fit(rows[:, None], rows).report_["device"]["split"]
        print(device(), device(-1), client.submit(device).result(), shares)
"""


def thread_counts(text):
    return [int(count) for count in re.findall(r"(\d+) thread", text)]


def threads_of_a_fit(n_jobs=None):
    (count,) = thread_counts(Ridge(n_jobs=n_jobs, device="cpu").fit([[0], [1]], [0, 1]).report_["device"]["name"])
    return count


@pytest.fixture(autouse=True)
def no_limit(monkeypatch):
    """Other tests start clusters, which leave these behind."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("users_own", "expected"), [({}, CORES), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_a_local_cluster_limits_neither_this_process_nor_its_workers(tmp_path, users_own, expected):
    (tmp_path / "script.py").write_text(WITH_A_LOCAL_CLUSTER)
    line = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(line, env=os.environ | users_own, capture_output=True, text=True, timeout=120)
    assert thread_counts(done.stdout) == [expected, CORES, 3, 3], done.stderr


def test_threadpoolctl_limits_the_threads_for_as_long_as_it_asks(monkeypatch):
    with threadpool_limits(1):
        assert [threads_of_a_fit(n_jobs) for n_jobs in (None, -1, 2)] == [1, 1, 2]
        assert [pool["num_threads"] for pool in threadpool_info() if pool["internal_api"] == "downslope"] == [1]
    assert threads_of_a_fit() == CORES
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [threads_of_a_fit(n_jobs) for n_jobs in (None, -1)] == [1, CORES]


def test_the_workers_of_joblib_share_the_cores():
    def device():
        return Ridge(device="cpu").fit([[0], [1]], [0, 1]).report_["device"]["name"]

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert thread_counts(str(joblib.Parallel(2)(joblib.delayed(device)() for _ in range(2)))) == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
def test_a_negative_n_jobs_counts_only_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert threads_of_a_fit(-2) == CORES - 1
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads_of_a_fit(-1) == 1
    finally:
        os.sched_setaffinity(0, allowed)
