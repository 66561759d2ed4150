"""A fit on Dask. Partitions stay on their workers, and the core's questions go to them as tasks."""

import asyncio
import concurrent.futures
import itertools
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import as_classes, as_floats, as_matrix, as_row_values
from ._inputs import Data, Options
from ._lazy import aligned, is_lazy
from ._threads import thread_count

#: The seconds between looks at whether the workers that are asked still live.
_PATIENCE = 0.25


@dataclass
class Setup:
    """What turns a partition into a part of one fit."""

    classes: list[str]
    target_names: list[str]
    options: Options
    #: Each worker finds its own number of threads from this.
    n_jobs: int | None
    #: For classes: the sorted labels, the position of each among `classes`, and the factor on its weight.
    labels: tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None


class Partition:
    """One block of rows on its worker. Its part of the fit is made when it is first asked, and never travels."""

    def __init__(self, index: int, x: Any, y: Any, weights: Any, offsets: Any) -> None:
        self.index, rows = index, x.shape[0]
        if len(y) != rows:
            raise ValueError(f"partition {index} of X has {rows} rows but that of y has {len(y)}")
        self.x, self.y = as_matrix(x) if rows else x, np.asarray(y)
        self.weights = as_row_values(weights, "sample_weight", rows) if rows else None
        self.offsets = as_row_values(offsets, "offset", rows) if rows else None
        self._part: _core.Part | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.index, self.x, self.y, self.weights, self.offsets)

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return int(sizeof([self.x, self.y, self.weights, self.offsets]))

    def part(self, setup: Setup, slot: int) -> _core.Part | None:
        """Return its part, unless no row has weight."""
        if self._part is None and len(self.y):
            y, weights = self.y, self.weights
            if setup.labels:
                (labels, codes, factors), (own, positions) = setup.labels, as_classes(y)
                own = np.searchsorted(labels, own).clip(max=len(labels) - 1)
                y = codes[own].astype(np.float32).take(positions)
                if (factors != 1).any():
                    weights = factors[own].take(positions) * (1 if weights is None else weights)
            if weights is None or weights.any():
                y = as_floats(y, "y").reshape(len(y), -1)
                data = Data(self.x, y, weights, self.offsets, None, setup.target_names, setup.classes)
                try:
                    self._part = _core.Part(data, setup.options, self.index, slot)
                except ValueError as error:
                    raise ValueError(f"in partition {self.index}: {error}") from None
        return self._part


def _describe(partitions: list[Partition], _slot: int, has_classes: bool) -> list[Any]:
    """Return the first row of any, and for classes the total weight of each label in each."""
    filled = [partition for partition in partitions if len(partition.y)]
    totals = []
    for partition in filled if has_classes else []:
        labels, positions = as_classes(partition.y)
        totals.append((labels, np.bincount(positions, partition.weights)))
    return [[(partition.x[:1].copy(), partition.y[:1].copy()) for partition in filled[:1]], totals]


# A question that was given up on may still be running when it is asked again.
_ONE_AT_A_TIME = threading.Lock()


def _answer(partitions: list[Partition], slot: int, setup: Setup, request: bytes) -> bytes:
    setup = replace(setup, options=replace(setup.options, threads=thread_count(setup.n_jobs)))
    with _ONE_AT_A_TIME:
        parts = [part for partition in partitions if (part := partition.part(setup, slot))]
        return _core.answer(parts, request)


class Cluster:
    """The partitions of one fit: on the workers of the present Dask client, or in this process if there is none."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, offset: Any, has_classes: bool) -> None:
        import dask
        from distributed import default_client

        if y is None:
            raise ValueError("a fit requires y to be passed, but the target y is None")
        x, *others = aligned(X, y=y, sample_weight=sample_weight, offset=offset)
        # Left as they are, X and y share the tasks that read them.
        blocks = [
            a.to_delayed(optimize_graph=False).ravel() if is_lazy(a) else [a] * x.numblocks[0] for a in (x, *others)
        ]
        tasks = [dask.delayed(Partition)(index, *own) for index, own in enumerate(zip(*blocks, strict=True))]
        try:
            self._client = default_client()
        except ValueError:
            self._client = None
        self._partitions = self._client.compute(tasks) if self._client else list(dask.compute(*tasks))
        self._homes: dict[str, list[Any]] = {}
        self._slots: dict[str, int] = {}
        self.labels: Any = None

        described = self._run(_describe, has_classes)
        first = next((row for rows, _ in described for row in rows), None)
        if first is None:
            raise ValueError("X has no rows; a fit needs at least 1 sample")
        #: One row of each, in a frame where they were, so that it has their names.
        self.X, self.y = _named(first[0], X), _named(first[1], y)
        self._totals = [totals for _, own in described for totals in own]

    def label_totals(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the sorted labels of all rows, and the total weight of each."""
        labels, totals = map(np.concatenate, zip(*self._totals, strict=True))
        labels, positions = np.unique(labels, return_inverse=True)
        return labels, np.bincount(positions, totals)

    def begin(self, data: Data, options: Options, n_jobs: int | None) -> None:
        self._setup = Setup(data.classes, data.target_names, replace(options, start=None), n_jobs, self.labels)

    def ask(self, request: bytes) -> list[bytes]:
        return self._run(_answer, self._setup, request)

    def _run(self, work: Any, *arguments: Any) -> list[Any]:
        """Run `work` once on each worker, over the partitions there. If one is lost, all start again."""
        if not self._client:
            return [work(self._partitions, 0, *arguments)]
        import dask

        for _ in range(1 + dask.config.get("distributed.scheduler.allowed-failures")):
            self._homes = self._homes or self._locate()
            tasks = [
                self._client.submit(work, own, self._slots[worker], *arguments, workers=[worker], pure=False)
                for worker, own in self._homes.items()
            ]
            if (results := self._gather(tasks)) is not None:
                return results
            self._homes = {}
        raise _core.ClusterError("workers keep dying on the same step of the fit; they may need more memory")

    def _gather(self, tasks: list[Any]) -> list[Any] | None:
        """Return the results of `tasks`, or None if one of their workers is lost first.

        Dask's blocking calls would wait for ever on a task whose one worker is gone, and on a Rust panic.
        """
        gathering = self._client.gather(tasks, asynchronous=True)
        results = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)
        try:
            while True:
                if (ended := concurrent.futures.wait([results], _PATIENCE).done) and not results.exception():
                    return list(results.result())
                if not self._homes.keys() <= self._client.nthreads().keys():
                    return None
                if ended and (error := results.exception()):
                    self._check_partitions()
                    raise error
        finally:
            if not results.done() or results.exception():
                self._client.cancel(tasks)

    def _locate(self) -> dict[str, list[Any]]:
        """Wait until Dask has made every partition, anew if need be, and return those of each worker."""
        import dask
        from dask.utils import parse_timedelta

        allowed, last_seen = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")), time.monotonic()
        for turn in itertools.count():
            self._check_partitions()
            holders, workers = self._client.who_has(self._partitions), self._client.nthreads()
            homes = defaultdict(list)
            for partition in self._partitions:
                homes[min(set(holders.get(partition.key, ())) & workers.keys(), default="")].append(partition)
            if "" not in homes:
                break
            last_seen = time.monotonic() if workers else last_seen
            if time.monotonic() - last_seen > allowed:
                raise _core.ClusterError(f"the cluster has had no worker for {allowed} seconds")
            time.sleep(min(0.002 * (turn + 1), _PATIENCE))
        self._slots = slots(self._slots, sorted(homes))
        return dict(sorted(homes.items()))

    def _check_partitions(self) -> None:
        for partition in self._partitions:
            if partition.status == "error":
                partition.result()
            if partition.cancelled():
                raise _core.ClusterError("a partition is lost, and Dask cannot make it again; was it scattered?")


def slots(known: dict[str, int], workers: list[str]) -> dict[str, int]:
    """Number the `workers` of each host from 0, which gives each its own GPU. Those `known` keep their numbers."""
    found = {worker: slot for worker, slot in known.items() if worker in workers}
    for worker in workers:
        taken = {slot for other, slot in found.items() if other.rpartition(":")[0] == worker.rpartition(":")[0]}
        found.setdefault(worker, min(set(range(len(taken) + 1)) - taken))
    return found


def _named(row: Any, like: Any) -> Any:
    if hasattr(like, "columns") and not hasattr(like, "to_frame") and is_lazy(like):
        return type(like._meta)(row, columns=like.columns)
    return type(like._meta)(row, name=like.name) if hasattr(like, "to_frame") and is_lazy(like) else row
