"""The settings of a workspace, read from its ltv.toml."""

from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from ltv_ranker.settings import RankerSettings
from ltv_tasks.settings.bandit import BanditSettings, TextSettings
from ltv_tasks.settings.checks import CheckSettings
from ltv_tasks.settings.mlflow import MlflowSettings
from ltv_tasks.settings.operations import OperationSettings
from ltv_tasks.settings.spark import Engine, SparkSettings
from ltv_tasks.settings.value import ValueSettings


class Settings(RankerSettings):
    """All settings of ltv.toml: the ranker's sections, and those that only the pipeline reads."""

    horizon_days: int = Field(15, ge=1, le=90, description="A user who is inactive for longer than this has churned.")
    attribution_days: int = Field(
        7, ge=1, le=60, description="The longest delay after an impression at which its conversion counts."
    )
    credit_unattributed_orders: bool = Field(
        False, description="Credit an order whose item was not shown to the user's preceding step, as total spend."
    )
    max_unattributed_share: float = Field(
        0.99, ge=0, le=1, description="The share of a day's orders with user_id and item_id that may match no step."
    )
    history_lag_days: int = Field(
        1, ge=1, le=30, description="Age of the newest day in the ranker's history of a user: 1 is yesterday."
    )
    reward: Literal["conversion", "value", "click"] = Field(
        "conversion", description='What Q sums: "conversion", "value" (of orders, less refunds) or "click".'
    )
    engine: Engine = Field("duckdb", description='The engine of the dbt models: "duckdb", or "spark" with that extra.')
    checks: CheckSettings = CheckSettings()
    value: ValueSettings = ValueSettings()
    bandit: BanditSettings = BanditSettings()
    text: TextSettings = TextSettings()
    operations: OperationSettings = OperationSettings()
    spark: SparkSettings = SparkSettings()
    mlflow: MlflowSettings = MlflowSettings()

    @property
    def zone(self) -> ZoneInfo:
        """The time zone that `timezone` names."""
        return ZoneInfo(self.timezone)

    @property
    def gamma(self) -> float:
        """The discount factor per day. It leaves 0.8^15 = 3.5% of a reward at the horizon, for any `horizon_days`."""
        return float(0.8 ** (15 / self.horizon_days))
