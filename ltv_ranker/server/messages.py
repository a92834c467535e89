"""The request and response bodies, with the limits of each field. The class names are the OpenAPI schema names."""

from collections import Counter
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from ltv_ranker.auction.explanation import Outcome
from ltv_ranker.ranker import MAX_SLOTS
from ltv_ranker.request_values import normalize_id, normalize_ids

MAX_BODY_BYTES = 4 * 2**20
MAX_CANDIDATES = 10_000
MAX_ELIGIBLE_ITEMS = 100_000
MAX_FEATURES = 500
MAX_TEXT_LENGTH = 256
MAX_VECTOR_LENGTH = 4096
MAX_VECTOR_TEXT_LENGTH = 32 * MAX_VECTOR_LENGTH
MAX_TAGS = 100


def _convert_numeric_id(value: object) -> object:
    """Return a number as the text that the loader stores. A text keeps its spelling, which the reply repeats."""
    return normalize_id(value) if type(value) is int or type(value) is float else value


def normalize_item_ids(item_ids: list[str]) -> list[str]:
    """Return `item_ids` as the loader stores them. Raise ValueError for one that has lost digits."""
    return normalize_ids(pa.array(item_ids, pa.string())).to_pylist()


Id = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH), BeforeValidator(_convert_numeric_id)]
OptionalId = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), BeforeValidator(_convert_numeric_id)]
FeatureName = Annotated[str, Field(max_length=MAX_TEXT_LENGTH, pattern=r"^[^\x00-\x1f]+$")]
Amount = Annotated[float, Field(ge=0)]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
FeatureValue = (
    bool
    | Annotated[int, Field(ge=-(2**63), lt=2**63)]
    | float
    | Text
    | Annotated[list[float], Field(max_length=MAX_VECTOR_LENGTH, fail_fast=True)]
    | Annotated[str, Field(max_length=MAX_VECTOR_TEXT_LENGTH, pattern=r"^\[[-+.,eE0-9\s]*\]$")]
    | Annotated[list[Text], Field(max_length=MAX_TAGS, fail_fast=True)]
    | None
)


class StrictRequest(BaseModel):
    """A request body in which an unknown key is an error, so that a misspelt `reserve` is not ignored."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Candidate(StrictRequest):
    """One item that competes in an auction."""

    item_id: Id
    bidder_id: OptionalId | None = Field(None, description="If null or empty, the item's bidder_id in `items`.")
    bid: Amount | None = Field(None, description="Per billed event, which the setting `billing` names.")
    ecvr: float | None = Field(
        None, ge=0, le=1, description="The conversion rate. A missing billed rate is drawn from the item's posterior."
    )
    ectr: float | None = Field(
        None, ge=0, le=1, description="The click rate. If no candidate has this key, billing by click uses ecvr."
    )
    base_score: float | None = Field(None, description="Replaces bid·rate where there are no bids.")
    eligible: bool = True


class RankRequest(StrictRequest):
    """One auction: the user, the features of the request and the candidates."""

    user_id: OptionalId | None = Field(description="null, empty or one of `anonymous_ids` for an anonymous visitor.")
    features: dict[FeatureName, FeatureValue] = Field(
        {}, max_length=MAX_FEATURES, description="Named as in the impressions."
    )
    candidates: list[Candidate] = Field(max_length=MAX_CANDIDATES, fail_fast=True)
    slots: int = Field(1, ge=1, le=MAX_SLOTS)
    reserve: Amount | None = Field(None, description="The lowest price per billed event; ranking.reserve by default.")
    recall: int | None = Field(None, ge=1, description="Only this many, drawn from the posteriors, may compete.")
    explain: bool = Field(False, description="Whether the reply has `candidates`.")

    @field_validator("candidates")
    @classmethod
    def _require_distinct_items(cls, candidates: list[Candidate]) -> list[Candidate]:
        item_ids = normalize_item_ids([candidate.item_id for candidate in candidates])
        for item_id, count in Counter(item_ids).most_common(1):
            if count > 1:
                raise ValueError(f"item {item_id!r} is listed {count} times; send only its best bid")
        return candidates


class Winner(BaseModel):
    """The candidate that won one slot."""

    slot: int
    item_id: str
    impression_id: str = Field(description="Log clicks and conversions under this id.")
    price: float | None = Field(description="Per billed event. null without bids.")
    ecvr: float | None
    ectr: float | None
    q: float | None = Field(description="q_immediate + q_future. All three are null without a value model.")
    q_immediate: float | None = Field(description="The expected reward of this impression.")
    q_future: float | None = Field(description="The expected discounted reward of the user's later impressions.")
    score: float
    propensity: float = Field(description="The probability of this slot, given the recall set and the slots above.")


class CandidateExplanation(BaseModel):
    """One candidate's result. The fields plain_* are those at α = 0, and shadow_* those with Q in shadow mode."""

    item_id: str
    bidder_id: str | None
    bid: float | None
    reserve: float
    outcome: Outcome
    q_immediate: float | None
    q_future: float | None
    beta: float
    alpha: float = Field(description="The weight of Q in `score`, which is 0 in a plain auction.")
    score: float
    slot: int | None
    price: float | None
    rival_item_id: str | None = Field(
        description="The item that set a winner's price, or whose score a loser had to exceed. null if there is none."
    )
    winning_bid: float | None = Field(
        description="Any higher bid would have won this loser a slot. null for a winner, and if no bid would have."
    )
    plain_score: float | None = None
    plain_slot: int | None = None
    plain_price: float | None = None
    plain_rival_item_id: str | None = None
    plain_winning_bid: float | None = None
    shadow_alpha: float | None = None
    shadow_score: float | None = None
    shadow_slot: int | None = None
    shadow_price: float | None = None
    shadow_rival_item_id: str | None = None
    shadow_winning_bid: float | None = None


class RankReply(BaseModel):
    """The result of one auction."""

    request_id: str = Field(description="The id of the page in the decision log, which `ltv explain-auction` takes.")
    winners: list[Winner] = Field(description="Best slot first. Fewer than the slots if too few may compete.")
    auction: Literal["value", "plain"] = Field(description="Whether Q took part in choosing the winners.")
    notes: list[str] = Field(description="Why the auction was plain, and any other deviation from the request.")
    model_version: str | None
    experiment_group: str | None
    shadow_winners: list[str] | None = Field(description="In shadow mode, the items that Q would have chosen.")
    candidates: list[CandidateExplanation] | None = Field(description="With `explain`, in the order of the request.")


class RecallRequest(StrictRequest):
    """A request for up to `k` items, drawn from the posteriors."""

    k: int = Field(ge=1, le=MAX_CANDIDATES)
    eligible: list[Id] | None = Field(
        None, max_length=MAX_ELIGIBLE_ITEMS, fail_fast=True, description="null: all items."
    )


class RecallReply(BaseModel):
    """The drawn items, and the version of the posteriors."""

    items: list[str] = Field(description="Best first.")
    version: str


class Health(BaseModel):
    """The server's mode, versions and problems."""

    status: Literal["ok", "degraded"] = Field(description="A degraded server still ranks.")
    problems: dict[str, str] = Field(description="By component: settings, value, bidders, bandit or decisions.")
    mode: str
    experiment: str | None
    versions: dict[str, str | None] = Field(description="The value model and the posteriors in use.")


class Refused(BaseModel):
    """The body of an error response."""

    detail: str
