"""Threads, signals and forks."""

import platform
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import downslope
from downslope import Ridge

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
from downslope import GpuError, LinearRegression
random = np.random.default_rng(0)
x = random.standard_normal((3000, 700), dtype=np.float32)
y = x[:, 0] + random.standard_normal(3000)
"""


def run(script):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_another_thread_runs_during_a_fit_and_ctrl_c_ends_it():
    # The fit would take days. Only a timer that runs beside it, and whose signal is seen, ends it.
    script = """
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            LinearRegression(learning_rate=1e-9, tol=0, max_iter=10**9, device="cpu").fit(x, y)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(script) == ["interrupted"]


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe on Linux alone")
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_forked_child_fits_and_exits(device, request):
    if device == "gpu":
        request.getfixturevalue("gpu")
    script = f"""
        parent = LinearRegression(device="{device}").fit(x, y)
        if os.fork() == 0:
            signal.alarm(60)
            print(np.allclose(LinearRegression().fit(x, y).predict(x), parent.predict(x), atol=1e-3))
            try:
                LinearRegression(device="{device}").fit(x, y)
            except GpuError as error:
                print("fork" in str(error))
            sys.exit(0)
        assert os.wait()[1] == 0
        print(np.array_equal(LinearRegression(device="{device}").fit(x, y).coef_, parent.coef_))
    """
    assert run(script) == ["True"] * (3 if device == "gpu" else 2)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_forked_child_keeps_its_status_and_skips_exit_handlers_only_with_the_driver_of_nvidia(gpu):
    script = """
        import ctypes
        LinearRegression(device="gpu").fit(x, y)
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"handler")), None)
        if os.fork() == 0:
            libc.printf(b"buffered ")
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        os._exit(0)
    """
    has_nvidia = any("NVIDIA" in adapter["name"] for adapter in downslope.adapters())
    assert run(script) == (["buffered", "7"] if has_nvidia else ["buffered", "handler", "7"])


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_many_threads_fit_at_once(device, request):
    if device == "gpu":
        request.getfixturevalue("gpu")
    x = np.random.default_rng(0).standard_normal((30_000, 10), dtype=np.float32)

    def fit(alpha):
        return Ridge(alpha, device=device).fit(x, x[:, 0] ** 3).coef_

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, range(12))), [fit(alpha) for alpha in range(12)])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_thousand_fits_leave_memory_and_threads_flat(device, request):
    if device == "gpu":
        request.getfixturevalue("gpu")
    script = f"""
    from scipy.sparse import csr_array
    from downslope import LogisticRegression
    dense, labels = np.ascontiguousarray(x[:2000, :20]), y[:2000] > 0
    for turn in range(1200):
        LogisticRegression(device="{device}").fit(csr_array(dense[:, :3]) if turn % 10 == 0 else dense, labels).report_
        if turn in (199, 1199):
            print(open("/proc/self/statm").read().split()[1], len(os.listdir("/proc/self/task")))
    """
    pages, threads, later_pages, later_threads = map(int, run(script))
    assert later_pages - pages < 1000
    assert later_threads == threads
