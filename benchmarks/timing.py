"""Time whole commands, ours and a peer's in turn."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

COMMAND = Path(sys.executable).with_name("coinclusters")
Arguments = Sequence[object]


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float


def time_command(arguments: Arguments) -> Timing:
    """The wall time of a command that must succeed, and its largest process's peak memory."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen([*map(str, arguments)], stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = status
        if status:
            errors.seek(0)
            sys.exit(f"{arguments} failed:\n{errors.read().decode()}")
    return Timing(seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6))


def time_interleaved(
    contenders: dict[str, Callable[[], Arguments]], repeats: int
) -> dict[str, Timing]:
    """Run each contender's command in turn, and return its median time and highest peak."""
    rounds = [
        {name: time_command(make()) for name, make in contenders.items()} for _ in range(repeats)
    ]
    return {
        name: Timing(
            statistics.median(timings[name].seconds for timings in rounds),
            max(timings[name].gigabytes for timings in rounds),
        )
        for name in contenders
    }


def print_row(work: str, ours: Timing, against: str = "", seconds: float | None = None) -> None:
    peer = f"{against}: {seconds:.2f} s | {ours.seconds / seconds:.3f}x" if seconds else "|"
    print(f"| {work} | {ours.seconds:.2f} s | {ours.gigabytes:.2f} GB | {peer} |", flush=True)
