"""Reads the latest randomized impressions of a snapshot, and replays them with posteriors of the days before."""

from dataclasses import asdict
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from ltv_ranker.artifacts.bandit_format import SuccessEvent
from ltv_tasks.bandit.policy import Bandit
from ltv_tasks.bandit.replay import ReplayedImpressions, estimate_gain
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.statistics.estimates import UnsupportedEstimateError
from ltv_tasks.transform.calendar import Calendar
from ltv_tasks.transform.on_demand import render_model
from ltv_tasks.transform.snapshot import Snapshot

MAX_REPLAYED_DAYS = 7
MAX_REPLAYED_STEPS = 500_000
NO_PROPENSITY_REASON = (
    "a replay needs impressions whose item was drawn at random, with a `propensity` below 1. "
    "Set ranking.explore above 0, or log the propensities of your own exploration"
)


def summarize_gain(workspace: Workspace, snapshot: Snapshot, bandit: Bandit, success: SuccessEvent) -> dict[str, Any]:
    """Return a `finding` in words on the gain of `bandit`, and the fields of a ReplayGain if `snapshot` allows one."""
    calendar = Calendar(snapshot.partition_index, workspace.settings)
    try:
        days = _select_days(calendar, success)
        with workspace.connect_database() as database:
            table = _read_randomized_impressions(database, snapshot, calendar, days, success)
        sampler = bandit.fit_posteriors_before(calendar.get_day_start(days[0])).create_sampler()
        gain = estimate_gain(sampler, _convert_to_replay(table, bandit))
    except UnsupportedEstimateError as error:
        return {"finding": f"These logs allow no estimate of the bandit's gain: {error}."}
    finding = (
        f"Filling the top slot from the bandit's best tenth of the candidates would change the {success} rate "
        f"by {gain.lift:+.1%} (95% interval {gain.lift_low:+.1%} to {gain.lift_high:+.1%}), by a replay of "
        f"{len(table):,} randomized impressions of {days[0]} to {days[-1]}."
    )
    return asdict(gain) | {"finding": finding}


def _select_days(calendar: Calendar, success: SuccessEvent) -> list[date]:
    """Return the latest days with final outcomes. At least as many remain before them to fit the posteriors."""
    if not calendar.complete_days:
        raise UnsupportedEstimateError(NO_PROPENSITY_REASON)
    days = [
        day
        for day in calendar.complete_days
        if success == "click" or calendar.list_known_conversion_days(day) == calendar.get_attribution_window(day)
    ]
    if len(days) < 2:
        raise UnsupportedEstimateError(f"a replay needs 2 days whose {success}s are final, and there are {len(days)}")
    return days[-min(MAX_REPLAYED_DAYS, len(days) // 2) :]


def _read_randomized_impressions(
    database: DuckDBPyConnection, snapshot: Snapshot, calendar: Calendar, days: list[date], success: SuccessEvent
) -> pa.Table:
    """Return the randomized top-slot steps of some users on `days`, with their `candidates` if those are logged."""
    files = snapshot.list_step_files(days)
    if not files or "propensity" not in database.sql(f"from {sql.scan_parquet(files)}").columns:
        raise UnsupportedEstimateError(NO_PROPENSITY_REASON)
    user_stride = 1 + sum(map(calendar.count_steps, days)) // MAX_REPLAYED_STEPS
    steps = f"(from {sql.scan_parquet(files)} where md5_number_lower(user_id) % {user_stride} = 0)"
    outcome = "clicked" if success == "click" else "coalesce(has_item_conversion, reward = 1)"
    database.execute(f"""
        create temp table randomized as
        select impression_id, day, user_id, item_id, propensity, ({outcome})::double as success
        from {render_model("int_padded_steps", {"steps": steps})}
        where propensity > 0 and propensity < 1 and coalesce(slot, 1) = 1 and success is not null""")
    if not database.sql("from randomized limit 1").fetchall():
        raise UnsupportedEstimateError(NO_PROPENSITY_REASON)
    if candidate_files := snapshot.list_files("candidates"):
        auctions = render_model("logged_auctions", {"steps": steps, "candidates": sql.scan_parquet(candidate_files)})
        table = database.sql(f"""
            select randomized.*, pages.candidates
            from (
                select day, unnest(list(shown_impression_id)) as impression_id, list(item_id) as candidates
                from {auctions} as auctions
                where eligible or shown_impression_id is not null
                group by auctions.impression_id, day
            ) as pages
            join randomized using (impression_id, day)
            order by day, impression_id""").to_arrow_table()
        if len(table):
            return table
    return database.sql("from randomized order by day, impression_id").to_arrow_table()


def _convert_to_replay(table: pa.Table, bandit: Bandit) -> ReplayedImpressions:
    candidate_impressions = None
    candidate_items = None
    if "candidates" in table.column_names:
        candidates = table["candidates"].combine_chunks()
        # A candidate that is neither in the items table nor counted has no posterior, and is left out.
        rows = pc.index_in(candidates.flatten(), bandit.catalog.ids)
        candidate_impressions = pc.list_parent_indices(candidates).filter(rows.is_valid()).to_numpy()
        candidate_items = rows.drop_null().to_numpy()
    shown_rows = pc.index_in(table["item_id"], bandit.catalog.ids)
    if shown_rows.null_count:
        raise UnsupportedEstimateError("the days whose outcomes are final are older than bandit.memory_days")
    return ReplayedImpressions(
        items=shown_rows.to_numpy(),
        users=np.asarray(table["user_id"].combine_chunks().dictionary_encode().indices),
        propensities=table["propensity"].to_numpy(),
        successes=table["success"].to_numpy(),
        candidate_impressions=candidate_impressions,
        candidate_items=candidate_items,
    )
