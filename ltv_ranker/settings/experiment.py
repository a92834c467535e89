"""The A/B test in progress."""

from datetime import date

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection


class ExperimentSettings(SettingsSection):
    """The A/B test that compares ranking with Q against the plain auction."""

    name: str | None = Field(
        None, min_length=1, description="Naming an experiment starts it. A new name reassigns the users."
    )
    share: float = Field(0.5, gt=0, lt=1, description="The share of users ranked with Q. The others are the control.")
    start: date | None = Field(
        None, description="The first day of the experiment; by default the first day with a group."
    )
    max_revenue_loss: float | None = Field(
        None, ge=0, lt=1, description="The share of revenue that a launch may cost; by default ranking.revenue_budget."
    )
    version: str | None = Field(None, description="Rank with this value model until the experiment ends.")
