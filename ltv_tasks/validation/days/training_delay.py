"""Why the loaded days are not enough to train a value model."""

from dataclasses import dataclass
from datetime import date

from ltv_tasks.registry.partition_index import PartitionIndex, PartitionState
from ltv_tasks.settings import Settings

REMEDIES = {
    "lost": "If that decision is wrong, revoke it with `ltv decide undo` or the DAG ltv_decide.",
    "blocked": "Correct its files and run `ltv build`, or accept it with `ltv decide` or the DAG ltv_decide.",
    "missing": "Land its files if they are absent, and load it with `ltv build` or a backfill of the DAG ltv_ingest.",
}


@dataclass(frozen=True)
class TrainingDelay:
    """The `reason` why training waits.

    Attributes:
        table: The table that has too few consecutive complete days.
        day: The latest day that interrupts them, or None if the log is merely too short.
        state: The state of `day`.
    """

    reason: str
    table: str
    day: date | None = None
    state: PartitionState | None = None


def explain_training_delay(index: PartitionIndex, settings: Settings) -> TrainingDelay | None:
    """Return why the days of `index` cannot be trained on under `settings`, or None if they can.

    A workspace without impressions has no value model to wait for, so it also gives None.
    """
    settings_by_table = {"impressions": "horizon_days"}
    if settings.reward != "click":
        settings_by_table["conversions"] = "attribution_days"
    for table, setting in settings_by_table.items():
        is_loaded = table in index.days and "impressions" in index.days
        if is_loaded and (delay := _explain_table(index, table, setting, getattr(settings, setting))):
            return delay
    return None


def _explain_table(index: PartitionIndex, table: str, setting: str, window_days: int) -> TrainingDelay | None:
    partitions = index.days[table]
    run_length = 0
    max_run_length = 0
    for partition in partitions.values():
        run_length = run_length + 1 if partition.is_complete else 0
        max_run_length = max(max_run_length, run_length)
    if max_run_length > window_days:
        return None
    reason = (
        f"Training needs {window_days + 1} complete days of {table} in a row ({setting} = {window_days}), and the "
        f"longest run has {max_run_length}."
    )
    interrupting_days = [day for day, partition in partitions.items() if partition.state in REMEDIES]
    ended_day_count = sum(partition.state != "provisional" for partition in partitions.values())
    if not interrupting_days or ended_day_count <= window_days:
        return TrainingDelay(f"{reason} Load more days, or lower {setting} in ltv.toml and run `ltv run`.", table)
    day = interrupting_days[-1]
    state = partitions[day].state
    return TrainingDelay(f"{reason} {day} is {state}. {REMEDIES[state]}", table, day, state)
