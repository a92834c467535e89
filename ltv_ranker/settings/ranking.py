"""How much weight the long-term value gets, and how the ranker uses it."""

from typing import Literal

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection


class RankingSettings(SettingsSection):
    """The auction: whether Q takes part, the limit on its weight α, the prices and exploration."""

    mode: Literal["live", "shadow", "off"] = Field(
        "live", description='"shadow" runs the plain auction and reports what Q would have chosen; "off" uses no model.'
    )
    limit: Literal["auto", "revenue_budget", "value_share"] = Field(
        "auto", description='What calibrates α. "auto" is the revenue budget where candidates with bids are logged.'
    )
    revenue_budget: float = Field(0.01, ge=0, lt=1, description="The share of expected payments that may be lost.")
    bid_value_budget: float = Field(0.01, ge=0, lt=1, description="The share of bid × rate that may be lost.")
    value_share: float = Field(0.08, ge=0, lt=1, description="The share of the winners' score that α·Q may make up.")
    reserve: float = Field(0, ge=0, description="The lowest price per billed event, for requests without a reserve.")
    own_ads_set_prices: bool = Field(False, description="Whether a bidder's other items can set its price.")
    explore: float = Field(0, ge=0, le=1, description="The share of auctions won by a candidate drawn at random.")
