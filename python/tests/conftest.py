import os

# scikit-learn's array API check runs only if this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import downslope


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x = random.standard_normal((300, 6)) + random.standard_normal((300, 1)) + 2
    return x, x @ random.standard_normal(6) + random.standard_normal(300) + 1


@pytest.fixture
def gpu():
    if not downslope.adapters():
        assert "DOWNSLOPE_REQUIRE_GPU" not in os.environ, "there is no adapter"
        pytest.skip("there is no GPU adapter")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    # Dask gives a worker up for good if it happens to be restarting this long after an earlier death.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def penguins():
    return Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture
def command(tmp_path):
    """Run the command in the test's folder, check its exit status, and return its output."""

    def run(*arguments, status=0):
        line = [sys.executable, "-m", "downslope", *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr

    return run
