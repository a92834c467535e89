"""The promoted posteriors, as the ranker uses them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.bandit_format import (
    ALPHA_COLUMN,
    BETA_COLUMN,
    IMPRESSIONS_COLUMN,
    ITEM_ID_COLUMN,
    POSTERIORS_FILE,
    SUCCESSES_COLUMN,
    VALID_TO_COLUMN,
    SamplingParameters,
    ScoringParameters,
    SuccessEvent,
)
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.lookup import read_validity_ends
from ltv_ranker.recall.sampler import PosteriorSampler
from ltv_ranker.request_values import normalize_ids

UNKNOWN_ITEM_ROW = -1  # the sampler's last row holds the prior of an item that the refresh did not know


@dataclass(frozen=True)
class Posteriors:
    """The Beta posteriors of bandit `version`, over each item's rate of the event `success`."""

    version: str
    success: SuccessEvent
    _item_ids: list[str]
    _rows_by_item_id: dict[str, int]
    _sampler: PosteriorSampler
    _validity_ends: np.ndarray | None = None

    @staticmethod
    def save(
        directory: Path,
        table: pa.Table,
        sampler: PosteriorSampler,
        success: SuccessEvent,
        unknown_item_prior: tuple[float, float],
    ) -> None:
        """Write the posteriors into the unpublished version in `directory`.

        Args:
            table: One row per item, with the columns that `bandit_format` declares.
            sampler: The sampler whose scoring parameters are stored.
            success: The event whose rate the posteriors describe.
            unknown_item_prior: The alpha and beta of an item that is not in `table`.
        """
        pq.write_table(table, directory / POSTERIORS_FILE, use_dictionary=False)
        scoring = ScoringParameters(
            temperature=sampler.temperature, optimism=sampler.optimism, wildcard_share=sampler.wildcard_share
        )
        sampling = SamplingParameters(success_event=success, unknown_item_prior=unknown_item_prior, scoring=scoring)
        sampling.save(directory)

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read the posteriors of the bandit `artifact` into memory."""
        columns = [ITEM_ID_COLUMN, ALPHA_COLUMN, BETA_COLUMN, IMPRESSIONS_COLUMN, SUCCESSES_COLUMN, VALID_TO_COLUMN]
        table = pq.ParquetFile(artifact.directory / POSTERIORS_FILE).read(columns)
        sampling = SamplingParameters.load(artifact.directory)
        prior_alpha, prior_beta = sampling.unknown_item_prior
        sampler = PosteriorSampler(
            alpha=np.append(table[ALPHA_COLUMN].to_numpy(), prior_alpha),
            beta=np.append(table[BETA_COLUMN].to_numpy(), prior_beta),
            impressions=np.append(table[IMPRESSIONS_COLUMN].to_numpy(), 0),
            successes=np.append(table[SUCCESSES_COLUMN].to_numpy(), 0),
            temperature=sampling.scoring.temperature,
            optimism=sampling.scoring.optimism,
            wildcard_share=sampling.scoring.wildcard_share,
        )
        item_ids = table[ITEM_ID_COLUMN].to_pylist()
        rows_by_item_id = {item_id: row for row, item_id in enumerate(item_ids)}
        return cls(
            artifact.version, sampling.success_event, item_ids, rows_by_item_id, sampler, read_validity_ends(table)
        )

    def draw_rates(self, item_ids: Sequence[str] | pa.Array, rng: np.random.Generator) -> np.ndarray:
        """Draw a rate for each of `item_ids`, without temperature or optimism, because prices may depend on it."""
        return self._sampler.draw_rates(rng, self._find_rows(_convert_to_sequence(item_ids)))

    def recall(self, k: int, rng: np.random.Generator, eligible: Sequence[str] | pa.Array | None = None) -> list[str]:
        """Return up to `k` distinct item ids, best first, from the ids in `eligible` or else from the listed items.

        Raises:
            InvalidInputError: If `k` is negative, `eligible` has a value that is not an id, or no item is listed.
        """
        if k < 0:
            raise InvalidInputError(f"k, the size of the recall set, must be at least 0, not {k}.")
        if eligible is None:
            rows = self._sampler.select_listed(k, rng, len(self._item_ids), self._validity_ends, np.datetime64("now"))
            return [self._item_ids[row] for row in rows.tolist()]
        ids_by_stored_id = _read_eligible_ids(eligible)
        item_ids = list(ids_by_stored_id.values())
        indices = self._sampler.select_top(k, rng, self._find_rows(list(ids_by_stored_id)))
        return [item_ids[index] for index in indices.tolist()]

    def _find_rows(self, item_ids: Sequence[str]) -> np.ndarray:
        return np.array([self._rows_by_item_id.get(item_id, UNKNOWN_ITEM_ROW) for item_id in item_ids], np.intp)


def _read_eligible_ids(eligible: Sequence[str] | pa.Array) -> dict[str, str]:
    """Return the ids in `eligible` as text, by the form in which the loader stores them."""
    item_ids = _convert_to_sequence(eligible)
    try:
        stored_ids = normalize_ids(pa.array(item_ids)).to_pylist()
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InvalidInputError(f"`eligible` must be a list of item ids: {error}") from None
    pairs = zip(stored_ids, item_ids, strict=True)
    return {stored_id: item_id if isinstance(item_id, str) else stored_id for stored_id, item_id in pairs if stored_id}


def _convert_to_sequence(item_ids: Sequence[str] | pa.Array) -> Sequence[str]:
    return item_ids.to_pylist() if isinstance(item_ids, pa.Array | pa.ChunkedArray) else item_ids
