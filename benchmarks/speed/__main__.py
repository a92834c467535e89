"""Time stages of the pipeline and their peers: make bench STAGES="training ranker"."""

import argparse
import os
import platform
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import psutil
import torch

from benchmarks.speed import backfill, build, commands, delta, encoding, ranker, refresh, training
from benchmarks.speed.measuring import ROUND_COUNT, TABLE_HEADER, ResultRow

type Stage = Callable[[], Iterable[ResultRow]]

DEFAULT_STAGES: dict[str, Stage] = {
    "training": training.measure_training,
    "buffer": training.measure_streamed_training,
    "build": partial(build.measure_full_build, 10_000_000, round_count=ROUND_COUNT),
    "day": build.measure_incremental_build,
    "delta": partial(delta.measure_delta_load, 10_000_000),
    "backfill": backfill.measure_backfill,
    "refresh": refresh.measure_refresh,
    "clustering": refresh.measure_clustering,
    "encoding": encoding.measure_encoding,
    "ranker": ranker.measure_ranker,
}
OPTIONAL_STAGES: dict[str, Stage] = {
    "build-100m": partial(build.measure_full_build, 100_000_000),
    "spark": partial(build.measure_full_build, 10_000_000, "spark"),
    "commands": commands.measure_commands,
}


def describe_hardware() -> str:
    """Return one line that names this host's processor, memory and GPU."""
    cpuinfo_path = Path("/proc/cpuinfo")
    model_names = re.findall(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else []
    processor = model_names[0] if model_names else platform.machine()
    bf16_support = "with bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "without bf16"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    memory_gb = psutil.virtual_memory().total / 1e9
    return f"{processor}, {os.cpu_count()} cores {bf16_support}, {memory_gb:.0f} GB, {gpu}"


def main() -> None:
    """Run the stages that the command line names, and print their results as a Markdown table."""
    stages = DEFAULT_STAGES | OPTIONAL_STAGES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(DEFAULT_STAGES), metavar="STAGE", help=", ".join(stages))
    names = parser.parse_args().stages
    if unknown_names := set(names) - set(stages):
        parser.error(f"STAGE must be one of {', '.join(stages)}, but is {min(unknown_names)!r}")
    print(f"{describe_hardware()}\n\n{TABLE_HEADER}", flush=True)
    for name in names:
        for row in stages[name]():
            print(row, flush=True)


if __name__ == "__main__":
    main()
