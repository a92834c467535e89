"""How `ltv serve` polls the workspace and logs its decisions."""

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection


class ServingSettings(SettingsSection):
    """The HTTP server, `ltv serve`."""

    poll_seconds: float = Field(1, ge=0.01, le=600, description="The interval of polls for new champions and settings.")
    flush_seconds: float = Field(300, ge=0.01, le=3600, description="The longest time that a decision is buffered.")
    logged_auctions: float = Field(1, ge=0, le=1, description="The share of auctions whose candidates are written.")
