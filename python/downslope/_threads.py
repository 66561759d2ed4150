"""How many threads a fit or a prediction uses."""

import os
import sys
from contextlib import suppress
from typing import ClassVar

import threadpoolctl

from . import _core


class _Controller(threadpoolctl.LibController):
    """Lets ``threadpoolctl.threadpool_limits`` limit the core's threads, as it does scikit-learn's OpenMP threads."""

    user_api = "openmp"
    internal_api = "downslope"
    filename_prefixes = ("_core",)
    check_symbols = ("downslope_thread_pool",)

    limit: ClassVar[int | None] = None

    def get_num_threads(self) -> int:
        return _Controller.limit or _default_count() or _core.available_cores()

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl ends a limit by setting the earlier number again, which must not become a limit itself.
        is_default = num_threads == (_default_count() or _core.available_cores())
        _Controller.limit = None if is_default else num_threads

    def get_version(self) -> str:
        return _core.VERSION


def register_with_threadpoolctl() -> None:
    threadpoolctl.register(_Controller)


def thread_count(n_jobs: int | None) -> int | None:
    """Return the number of threads that `n_jobs` stands for here, or None for one on each available core."""
    if n_jobs is None:
        return _Controller.limit or _default_count()
    if n_jobs > 0:
        return n_jobs
    count = max((_dask_worker_threads() or _core.available_cores()) + 1 + n_jobs, 1)
    return min(count, _Controller.limit or count)


def _default_count() -> int | None:
    return _dask_worker_threads() or _openmp_threads()


def _dask_worker_threads() -> int | None:
    """Return the threads of the Dask worker that runs this task, if one does. Its tasks share one pool of that size."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return int(sys.modules["distributed"].get_worker().state.nthreads)
    return None


def _openmp_threads() -> int | None:
    """Return ``OMP_NUM_THREADS``, which joblib sets in its workers so that together they do not overload the cores."""
    # It may list a number for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) or None if outermost.isdecimal() and not _was_set_by_dask("OMP_NUM_THREADS") else None


def _was_set_by_dask(variable: str) -> bool:
    """Tell whether `variable` is meant for the workers of a local cluster.

    Dask hands its workers their environment by writing it into this process's, where it stays. It keeps any
    value that is already there.
    """
    if "distributed" not in sys.modules:
        return False
    import dask
    import psutil

    configured = dask.config.get("distributed.nanny.pre-spawn-environ")
    for_workers = {name: str(value) for name, value in configured.items() if value is not None}
    is_written = for_workers.keys() <= os.environ.keys() and os.environ[variable] == for_workers.get(variable)
    # psutil gives the environment that the process started with.
    return is_written and variable not in psutil.Process().environ()
