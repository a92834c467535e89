"""The stored format of a bandit artifact: its files, and the names inside them."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from ltv_ranker.stored_model import StoredModel

SAMPLING_FILE = "sampling.json"  # SamplingParameters
CLUSTERS_FILE = "clusters.parquet"  # item_id, cluster, fitted and signature; only the next refresh reads it
# One row per item. The ranker reads the columns below; the gate also reads prior_mean, hot and cluster.
POSTERIORS_FILE = "posteriors.parquet"
ITEM_ID_COLUMN = "item_id"
ALPHA_COLUMN = "alpha"
BETA_COLUMN = "beta"
IMPRESSIONS_COLUMN = "impressions"
SUCCESSES_COLUMN = "successes"
VALID_TO_COLUMN = "valid_to"  # when the item is delisted, in naive UTC; present only if some item has such a time

SuccessEvent = Literal["click", "conversion"]


class ScoringParameters(StoredModel):
    """The parameters of the recall score, as `PosteriorSampler` defines them."""

    temperature: float = Field(alias="temperature")
    optimism: float = Field(alias="optimism")
    wildcard_share: float = Field(alias="wildcard_share")


class SamplingParameters(StoredModel):
    """The content of sampling.json.

    Attributes:
        success_event: The event whose rate the posteriors describe.
        unknown_item_prior: The alpha and beta of an item that has no row in posteriors.parquet.
        scoring: How recall turns a draw into a score.
    """

    success_event: SuccessEvent = Field(alias="success")
    unknown_item_prior: tuple[float, float] = Field(alias="unknown")
    scoring: ScoringParameters = Field(alias="scoring")

    def save(self, directory: Path) -> None:
        """Write the parameters into the unpublished version in `directory`."""
        (directory / SAMPLING_FILE).write_text(json.dumps(self.model_dump(), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the parameters of the version in `directory`."""
        return cls.model_validate_json((directory / SAMPLING_FILE).read_bytes())
