"""Measuring a process's time and memory, and formatting a result as a table row."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

REPOSITORY_ROOT = Path(__file__).parents[2]
PEER_PYTHON = REPOSITORY_ROOT / ".venv-peers" / "bin" / "python"
LTV_EXECUTABLE = Path(sys.executable).with_name("ltv")
ROUND_COUNT = 3  # a long stage alternates with its peer this many times, because the host's speed can drift
TABLE_HEADER = "| Stage | Ours | Beside | Theirs | Speed-up | Peak GB |\n|---|---:|---|---:|---:|---:|"


@dataclass(frozen=True)
class ResultRow:
    """One result. Its string is a row of the Markdown table under TABLE_HEADER.

    Attributes:
        stage: What was measured.
        value: The pipeline's result.
        unit: The unit of both results. One that ends in /s is a rate, and any other is a duration.
        peer_name: What the pipeline is compared with.
        peer_value: The peer's result.
        peak_gb: The pipeline's peak memory.
    """

    stage: str
    value: float
    unit: str
    peer_name: str = ""
    peer_value: float | None = None
    peak_gb: float | None = None

    @property
    def speedup(self) -> float | None:
        """How many times as fast as its peer the pipeline is, or None without a peer."""
        if not self.peer_value:
            return None
        return self.value / self.peer_value if self.unit.endswith("/s") else self.peer_value / self.value

    def __str__(self) -> str:
        cells = (
            self.stage,
            _format_number(self.value, f" {self.unit}"),
            self.peer_name,
            _format_number(self.peer_value, f" {self.unit}"),
            _format_number(self.speedup, "×"),
            f"{self.peak_gb:.1f}" if self.peak_gb else "",
        )
        return f"| {' | '.join(cells)} |"


@dataclass(frozen=True)
class ProcessUsage:
    """The resource usage of a finished process.

    Attributes:
        seconds: The wall-clock time.
        peak_gb: The peak resident memory of the process and its descendants together.
        output: The standard output.
    """

    seconds: float
    peak_gb: float
    output: str

    @property
    def result(self) -> Any:
        """The last line of `output`, parsed as JSON."""
        return json.loads(self.output.splitlines()[-1])


def measure_command(*command: object) -> ProcessUsage:
    """Run `command` in the repository's root, and return its usage. A non-zero exit raises CalledProcessError."""
    start_time = time.perf_counter()
    peak_bytes = 0
    arguments = [str(argument) for argument in command]
    with TemporaryFile("w+") as stdout, psutil.Popen(arguments, stdout=stdout, cwd=REPOSITORY_ROOT) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            # The polling interval grows with the elapsed time, so it adds about 1% to the measurement.
            time.sleep(min(0.25, 0.01 + (time.perf_counter() - start_time) / 100))
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        stdout.seek(0)
        return ProcessUsage(time.perf_counter() - start_time, peak_bytes / 1e9, stdout.read())


def call_in_subprocess(function_path: str, *arguments: object) -> ProcessUsage:
    """Call a function in a new process, passing `arguments` and the result as JSON.

    `function_path` is the dotted path below `benchmarks`. A function under `peers` runs in .venv-peers.
    """
    module, _, name = f"benchmarks.{function_path}".rpartition(".")
    program = f"import json, sys, {module}; print(json.dumps({module}.{name}(*json.loads(sys.argv[1]))))"
    python = PEER_PYTHON if function_path.startswith("peers.") else sys.executable
    return measure_command(python, "-c", program, json.dumps(arguments, default=str))


def _format_number(value: float | None, suffix: str) -> str:
    if not value:
        return ""
    return f"{value:,.0f}{suffix}" if value >= 100 else f"{value:.3g}{suffix}"
