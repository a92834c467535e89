"""Where the dbt project runs when the engine is Spark."""

from typing import Annotated, Literal

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection

Engine = Literal["duckdb", "spark"]


class SparkSettings(SettingsSection):
    """Used with engine = "spark"."""

    master: str = Field(
        "local[*]", min_length=1, description="A cluster's executors must have the workspace at the same path."
    )
    conf: list[Annotated[str, Field(pattern=r"^[\w.-]+=")]] = Field(
        [], description="Spark properties, as spark-submit's --conf takes them.", examples=[["spark.driver.memory=8g"]]
    )
    wait_seconds: float = Field(600, gt=0, description="The timeout for the first executor to start a task.")
