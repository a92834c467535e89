"""Settings of the bandit and of the text encoder."""

from typing import Literal

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection

Method = Literal["learned", "sharing", "thompson"]


class TextSettings(SettingsSection):
    """How titles and descriptions become embeddings, for the bandit and the value model alike."""

    model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="A BERT-family model: a Hugging Face name or a local directory. Unused if items have an embedding.",
    )
    max_tokens: int = Field(
        256, ge=8, description="Texts are truncated to this many tokens, or to the model's own limit."
    )


class BanditSettings(SettingsSection):
    """The bandit that explores items for recall."""

    method: Method = Field(
        "learned",
        description="learned: a prior regressed on item features; sharing: the published rule; thompson: no sharing.",
    )
    temperature: float = Field(
        0.15, gt=0, le=1, description="learned: the share of a draw's distance from the mean that a score keeps."
    )
    optimism: float = Field(
        1.1, ge=0, description="learned: posterior standard deviations added to a score, in favour of uncertain items."
    )
    wildcard_share: float = Field(
        0.01, gt=0, le=1, description="learned: the share of slots filled without the prior, so that no item starves."
    )
    memory_days: int = Field(90, ge=1, description="learned: counts older than this many days are ignored.")
    min_evidence_share: float = Field(
        0.5, ge=0, lt=1, description="A version is blocked with less than this share of the champion's counts."
    )
    hot_impressions: int = Field(
        100, ge=3, description="An item is hot once its impressions plus 2 reach this (zeta), and cold until then."
    )
    clustering: Literal["hdbscan", "dbscan"] = Field("hdbscan", description="The algorithm that clusters items.")
    min_cluster_size: int = Field(8, ge=2, description="The minimum number of distinct items in a cluster.")
    dbscan_radius: float = Field(
        0.5, gt=0, description="dbscan: the neighbourhood radius (eps). Items of two categories lie about 1.4 apart."
    )
    min_hot_items: int = Field(3, ge=1, description="A cluster with fewer hot items is merged into its nearest one.")

    @property
    def counted_day_count(self) -> int | None:
        """How many of the latest days a refresh reads, or None for all. The newest day may have only just begun."""
        return self.memory_days + 1 if self.method == "learned" else None
