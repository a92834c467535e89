"""Finding the columns of `users` and `items` that were computed from the training log's own future."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection
from pydantic import Field

from ltv_ranker.features.lookup import AsOfIndex, get_column_arrays, sort_by_version
from ltv_ranker.schemas import TABLES
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure import sql
from ltv_tasks.statistics.leakage.activity import DailyActivity
from ltv_tasks.statistics.leakage.detection import can_test_column, find_leak

KEYS_BY_TABLE = {"users": "user_id", "items": "item_id"}
TOTAL_NAMES_BY_STEP_COLUMN = {"reward": "conversions", "clicked": "clicks", "conversion_value": "order value"}
MAX_SAMPLED_ENTITIES = 30_000


class ColumnScreening(StoredModel):
    """The result for each feature of the two tables, under a name such as users.age.

    Attributes:
        leaks: What each leaking column knows of the future. Training leaves these columns out.
        passed: The columns in which no test showed a leak.
        untested: The vectors, and the columns with too few values. Training uses them.
    """

    leaks: dict[str, str] = Field({}, alias="leaks")
    passed: list[str] = Field([], alias="passed")
    untested: list[str] = Field([], alias="untested")

    def describe_leaks(self) -> list[str]:
        """Return a sentence for each leaking column, with the remedy."""
        return [
            f"{name} is left out, because {reason}. To use it, land its history with valid_from."
            for name, reason in self.leaks.items()
        ]


def screen_columns(
    database: DuckDBPyConnection, table_relations: dict[str, str], steps_relation: str
) -> ColumnScreening:
    """Test the features of the SQL tables `table_relations`, by name, against the steps in `steps_relation`.

    A dated table is tested too, by the row that was valid at an entity's first step, since a date may be too early.
    """
    screening = ColumnScreening()
    for table_name, table_relation in table_relations.items():
        features = [
            name for name in database.sql(f"from {table_relation}").columns if name not in TABLES[table_name].columns
        ]
        if not features:
            continue
        columns, activity = _sample_entities(database, table_relation, steps_relation, KEYS_BY_TABLE[table_name])
        for feature in features:
            name = f"{table_name}.{feature}"
            if not can_test_column(columns[feature]):
                screening.untested.append(name)
            elif reason := find_leak(columns[feature], activity):
                screening.leaks[name] = reason
            else:
                screening.passed.append(name)
    return screening


def _sample_entities(
    database: DuckDBPyConnection, table_relation: str, steps_relation: str, key: str
) -> tuple[dict[str, pa.Array], DailyActivity]:
    """Return the columns of `table_relation` at the first steps of a sample of entities, and the entities' activity."""
    step_columns = database.sql(f"from {steps_relation}").columns
    sums = [
        f"sum({column}::double) as {sql.quote_identifier(name)}"
        for column, name in TOTAL_NAMES_BY_STEP_COLUMN.items()
        if column in step_columns
    ]
    entities = database.sql(f"""
        select {key}, min(timestamp) as first_step_at from {steps_relation}
        group by {key} order by md5_number_lower({key}) limit {MAX_SAMPLED_ENTITIES}""").to_arrow_table()
    sampled_ids = database.from_arrow(entities.select([key]))
    daily_rows = (
        database.sql(f"from {steps_relation}")
        .join(sampled_ids, key, "semi")
        .aggregate(f"{key}, day, count(*) as impressions, {', '.join(sums)}")
        .to_arrow_table()
    )
    table = sort_by_version(database.sql(f"from {table_relation}").join(sampled_ids, key, "semi").to_arrow_table(), key)
    entity_ids = entities[key].combine_chunks()
    table_rows = AsOfIndex(table, key).find_rows(entity_ids, entities["first_step_at"].to_numpy())
    activity = DailyActivity.from_rows(
        pc.index_in(daily_rows[key], entity_ids).to_numpy(), daily_rows, key == "user_id"
    )
    listed_entities = np.flatnonzero(table_rows >= 0)
    return get_column_arrays(table.take(table_rows[listed_entities])), activity.select(listed_entities)
