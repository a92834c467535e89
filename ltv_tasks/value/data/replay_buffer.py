"""The replay buffer: encoded steps on disk, in shards of whole users.

A hash assigns each user to a shard, so each shard is an unbiased sample of all days and users. Training reads one shard
at a time, in random order, so its memory does not grow with the buffer.
"""

import math
import mmap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
import torch

from ltv_ranker.features.inputs import STEP_INPUT_NAMES
from ltv_ranker.files import write_atomically

SHARD_STEPS = 1_000_000
INPUTS_COLUMN = "inputs"  # all inputs of a step in one record, so that a random step is one contiguous read

type Shard = dict[str, np.ndarray]  # columns by name, with one row a step
type StepFilter = Callable[[Shard], np.ndarray]  # returns the boolean mask of the steps that a method can train on


@dataclass(frozen=True)
class StepBatch:
    """The steps at the indices `rows` of `shard`. Indexing with a column's name copies their values."""

    shard: Shard
    rows: np.ndarray

    @classmethod
    def from_mask(cls, shard: Shard, mask: np.ndarray) -> Self:
        """Select the steps of `shard` where `mask` is true."""
        return cls(shard, np.flatnonzero(mask).astype(np.int32))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.shard[name].take(self.rows, axis=0)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Select other steps of the same shard. `rows` indexes the shard, not this batch."""
        return replace(self, rows=rows)

    def split_rows(self, size: int) -> list[Self]:
        """Split into batches of exactly `size` steps and a remainder, since torch prepares kernels for each size."""
        return [self.select_rows(rows) for rows in np.split(self.rows, range(size, len(self), size))]

    def read_inputs(self) -> dict[str, np.ndarray]:
        """Copy the steps' network inputs, by name, as contiguous arrays with floats in single precision."""
        records = self.shard[INPUTS_COLUMN]
        # Unlike NumPy, torch gathers and converts on all cores.
        words = torch.from_numpy(records.view(np.int32).reshape(len(records), -1))
        selected = words.index_select(0, torch.from_numpy(self.rows)).numpy().view(records.dtype)[:, 0]
        inputs = {}
        for name in STEP_INPUT_NAMES:
            field = torch.from_numpy(selected[name])
            inputs[name] = (field.float() if field.is_floating_point() else field).contiguous().numpy()
        return inputs


@dataclass(frozen=True)
class ReplayBuffer:
    """The `step_count` steps in `shard_directories` that pass `step_filter` and belong to value.groups."""

    shard_directories: list[Path]
    step_filter: StepFilter
    step_count: int

    @classmethod
    def open_shards(cls, directories: list[Path], step_filter: StepFilter) -> Self:
        """Count the steps in `directories` that pass `step_filter`, and omit the shards that have none."""
        step_counts = {directory: len(read_steps(directory, step_filter)) for directory in directories}
        return cls(
            [directory for directory in directories if step_counts[directory]], step_filter, sum(step_counts.values())
        )

    def read_shard(self, index: int) -> StepBatch:
        """Return the usable steps of the shard at `index`."""
        return read_steps(self.shard_directories[index], self.step_filter)

    def iterate_samples(self, size: int, seed: int, rank: int = 0, process_count: int = 1) -> Iterator[StepBatch]:
        """Yield samples of `size` steps indefinitely. No step of a shard repeats before all of them were yielded.

        `seed` determines the order. The process `rank` of `process_count` reads its own subset of the shards.
        """
        directories = self.shard_directories[rank::process_count]
        rng = np.random.default_rng(seed)
        shard_order = ((cycle, int(index)) for cycle in count() for index in rng.permutation(len(directories)))

        def load_samples(cycle: int, index: int) -> list[StepBatch]:
            steps = read_steps(directories[index], self.step_filter)
            _prefetch_shard(steps.shard)
            # The whole shard is read from the disk, so each cycle takes as many samples from it as it holds.
            row_count = size * max(1, len(steps) // size)
            first_epoch, offset = divmod(cycle * row_count, len(steps))
            epochs = range(first_epoch, first_epoch + math.ceil((offset + row_count) / len(steps)))
            permutations = [np.random.default_rng([seed, index, epoch]).permutation(steps.rows) for epoch in epochs]
            return steps.select_rows(np.concatenate(permutations)[offset : offset + row_count]).split_rows(size)

        with ThreadPoolExecutor(1) as reader:  # one shard ahead of the training
            next_samples = reader.submit(load_samples, *next(shard_order))
            while True:
                samples = next_samples.result()
                next_samples = reader.submit(load_samples, *next(shard_order))
                yield from samples


def write_shard(directory: Path, columns: Shard) -> None:
    """Create `directory` and write `columns`: the network inputs, `in_groups`, and any others."""
    directory.mkdir(parents=True)
    # The numbers are scores within ±5. Half precision keeps them to 0.002, and halves the bytes to read.
    dtypes = {name: columns[name].dtype for name in STEP_INPUT_NAMES} | {"numbers": np.dtype(np.float16)}
    record_dtype = np.dtype([(name, dtype, columns[name].shape[1:]) for name, dtype in dtypes.items()], align=True)
    records = np.zeros(len(columns["item"]), record_dtype)
    for name in dtypes:
        records[name] = columns[name]
    stored_columns = {name: values for name, values in columns.items() if name not in dtypes}
    stored_columns |= {INPUTS_COLUMN: records, "has_ecvr": ~np.isnan(columns["log_ecvr"])}
    for name, values in stored_columns.items():
        np.save(directory / f"{name}.npy", values, allow_pickle=False)


def add_column(directory: Path, name: str, values: np.ndarray) -> None:
    """Atomically add or replace the column `name`, with `values`, in the shard in `directory`."""
    with write_atomically(directory / f"{name}.npy") as temporary_path, temporary_path.open("wb") as file:
        np.save(file, values, allow_pickle=False)


def open_shard(directory: Path) -> Shard:
    """Memory-map the columns in `directory`, copy-on-write."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="c")) for path in directory.glob("*.npy")}


def read_steps(directory: Path, step_filter: StepFilter) -> StepBatch:
    """Return the steps of the shard in `directory` that pass `step_filter` and belong to value.groups."""
    shard = open_shard(directory)
    return StepBatch.from_mask(shard, shard["in_groups"] & step_filter(shard))


def _prefetch_shard(shard: Shard) -> None:
    """Read one byte of each page, so that the disk is read sequentially before the random accesses."""
    for column in shard.values():
        column.view(np.uint8).reshape(-1)[:: mmap.PAGESIZE].sum()
