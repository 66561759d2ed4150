import os

# scikit-learn's array API check runs only if this is set before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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
