"""Writes each user's features and latest history into an artifact, for `UserStateStore` to read."""

from pathlib import Path

import pyarrow.parquet as pq

from ltv_ranker.artifacts.value_format import USER_EVENTS_FILE, USER_FEATURES_FILE, USER_STATES_FILE
from ltv_ranker.features.recent_events import EVENT_COLUMNS
from ltv_tasks.infrastructure import sql
from ltv_tasks.transform.on_demand import create_empty_relation, render_model
from ltv_tasks.value.data.dataset import TrainingDataset


def export_user_states(dataset: TrainingDataset, directory: Path, event_count: int) -> None:
    """Write the states, the features and the last `event_count` events of the users of `dataset` to `directory`."""
    relations = _get_relations(dataset)
    states = render_model("ranking_user_states", relations)
    events = render_model(
        "ranking_user_events",
        relations,
        horizon_days=dataset.settings.horizon_days,
        history_lag_days=dataset.settings.history_lag_days,
        history_events=event_count,
    )
    queries = {
        USER_STATES_FILE: f"from {states} order by user_id nulls last",
        USER_EVENTS_FILE: f"select {', '.join(EVENT_COLUMNS)} from {events} order by user_id, recency_rank desc",
    }
    for name, query in queries.items():
        dataset.database.execute(f"copy ({query}) to {sql.quote_literal(directory / name)} (format parquet)")
    pq.write_table(dataset.read_table("users", "user_id"), directory / USER_FEATURES_FILE)


def _get_relations(dataset: TrainingDataset) -> dict[str, str]:
    """Return the models' inputs, restricted to the ranking day and its history window."""
    day = dataset.calendar.ranking_day
    assert day is not None
    known_days = dataset.calendar.count_known_history_days(day)
    state_files = dataset.snapshot.list_files("user_states")
    step_files = dataset.snapshot.list_step_files(dataset.calendar.get_history_window(day))
    return {
        "stg_calendar": f"(select date '{day}' as day, {known_days} as history_days_known, true as builds_user_states)",
        "user_states": sql.scan_parquet(state_files) if state_files else create_empty_relation(user_id="varchar"),
        "steps": sql.scan_parquet(step_files) if step_files else f"(from {dataset.steps_relation} limit 0)",
    }
