"""Timing whole processes, with their peak memory. Unix only."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Run:
    seconds: float
    megabytes: float
    printed: str


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--command", type=os.path.abspath, default="target/release/downslope")
    return parser


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def run(command: list[str], folder: Path) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return Run(
        time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, printed
    )


def race(ours: list[str], name: str, theirs: list[str], folder: Path, rounds: int) -> str:
    """Run both in turn, and return a line with their median times and their peak memory."""
    both = list(zip(*([run(command, folder) for command in (ours, theirs)] for _ in range(rounds)), strict=True))
    seconds = [statistics.median(own.seconds for own in runs) for runs in both]
    peaks = [max(own.megabytes for own in runs) for runs in both]
    return (
        f"downslope {seconds[0]:5.2f} s, {peaks[0]:5.0f} MB"
        f"  {name} {seconds[1]:5.2f} s, {peaks[1]:5.0f} MB  {seconds[1] / seconds[0]:4.1f}x"
    )
