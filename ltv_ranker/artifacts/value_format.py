"""The stored format of a value artifact: its files, and the names inside them."""

from pathlib import Path

from pydantic import Field

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.auction.billing import Billing
from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.stored_model import StoredModel

NETWORK_FILE = "network.onnx"
WEIGHTS_FILE = "weights.safetensors"  # for a warm start; ltv_tasks.value.models.weights_format declares its keys
RANKING_FILE = "ranking.json"  # RankingWeights
ENCODING_FILE = "encoding.json"  # FeatureEncoding
CAUSAL_FILE = "causal.json"  # CausalParameters; only the method "causal" has it and the next
EFFECTS_FILE = "effects.npz"  # the main effects, state interactions and history interactions, under these keys
EFFECT_KEYS = [
    (f"{effect}.main", f"{effect}.state", f"{effect}.history") for effect in ("rate_offset", "immediate", "score")
]
REVIEW_FILE = "review.json"  # ModelReview
CATALOG_FILE = "catalog.parquet"  # item_id, valid_from, valid_to and bidder_id
ITEM_FEATURES_FILE = "catalog.npz"  # the encoded items, under these two keys
ITEM_NUMBERS_KEY = "numbers"
ITEM_CODES_KEY = "codes"
USER_STATES_FILE = "user_states.parquet"
USER_EVENTS_FILE = "user_events.parquet"
USER_FEATURES_FILE = "user_features.parquet"

ONNX_INPUT_NAMES = NetworkInputs(
    numbers="numbers",
    codes="codes",
    item="item",
    log_ecvr="log_ecvr",
    recent_item="recent_item",
    recent_facts="recent_facts",
    item_numbers="item_numbers",
    item_codes="item_codes",
)


class RankingWeights(StoredModel):
    """The calibrated weights in the score (1 − α)·bid·rate + α·(β·q_immediate + q_future).

    Attributes:
        billing: The billed event of the bids that α was calibrated on, or None for a version of release 0.1.
        uses_ectr: Whether α was calibrated on bid·ectr, so that ecvr never stands for a missing click rate.
        own_ads_set_prices: The setting of that name with which α was calibrated.
        uses_advantage: False where held-out users gave no evidence for the long-term effects of a causal model.
            q_future is then the baseline alone, which is the same for all candidates of an auction.
    """

    alpha: float = Field(alias="alpha")
    beta: float = Field(1, alias="beta")
    billing: Billing | None = Field(None, alias="billing")
    uses_ectr: bool = Field(False, alias="uses_ectr")
    own_ads_set_prices: bool = Field(False, alias="own_ads_set_prices")
    uses_advantage: bool = Field(True, alias="uses_advantage")

    def save(self, directory: Path) -> None:
        """Write the weights into the unpublished version in `directory`."""
        (directory / RANKING_FILE).write_text(self.model_dump_json(), encoding="utf-8")


def read_ranking_weights(artifact: Artifact) -> RankingWeights:
    """Read the weights of `artifact`. A version of format 1 may have no such file, and has α in its summary."""
    if RANKING_FILE not in artifact.manifest.checksums:
        return RankingWeights.model_validate(artifact.manifest.summary)
    return RankingWeights.model_validate_json((artifact.directory / RANKING_FILE).read_bytes())
