"""Limits of the checks on loaded days."""

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection


class CheckSettings(SettingsSection):
    """The limits beyond which a day is blocked. Each comparison across days adds a margin for sampling noise."""

    set_aside_share: float = Field(
        0.02, ge=0, lt=1, description="The share of rows, outcomes or value that may be rejected."
    )
    set_aside_rows: int = Field(5, ge=0, description="This many rows may always be rejected, up to half of all rows.")
    conflict_share: float = Field(0.001, ge=0, lt=1, description="The share of rows that may contradict one another.")
    baseline_days: int = Field(14, ge=7, le=90, description="A day is compared with this many earlier complete days.")
    volume_drop: float = Field(
        0.6, gt=0, lt=1, description="The minimum volume, as a multiple of the baseline's lowest."
    )
    volume_rise: float = Field(2.5, gt=1, description="The maximum volume, as a multiple of the baseline's highest.")
    rate_factor: float = Field(2.5, gt=1, description="The factor by which an outcome's rate may rise or fall.")
    unit_factor: float = Field(
        3, gt=1, description="That factor for the median bid, eCVR, price, base score and order value."
    )
    null_rise: float = Field(0.3, gt=0, le=1, description="How much the share of nulls in a column may rise.")
