"""The request that the build sends to the process that runs dbt."""

from datetime import date

from pydantic import BaseModel

from ltv_tasks.settings.spark import SparkSettings
from ltv_tasks.transform.snapshot import MartGroup

AUDIT_MODEL = "step_audit"
# These columns of the `steps` model are never exported.
INTERNAL_STEP_COLUMNS = ("next_id_in_visit", "successor_id", "gap_days", "has_returned")


class BuildJob(BaseModel):
    """Run dbt, then write each mart to <mart>/<key>=<day>/ and the audit to step_audit/ in the working directory.

    Attributes:
        command: dbt's command and its arguments.
        days: The days to export for each group of marts.
        omitted_step_columns: The columns of the `steps` model that are not exported.
        spark: The session's settings, if the engine is Spark.
    """

    command: list[str]
    days: dict[MartGroup, list[date]]
    omitted_step_columns: list[str]
    spark: SparkSettings
