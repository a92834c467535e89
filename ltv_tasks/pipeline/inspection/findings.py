"""What the typed samples show: placeholder ids, leaking features, and what the log is enough for."""

from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ltv_tasks.evaluation.evidence import MIN_CONVERTED_USERS, MIN_USERS
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.times import convert_to_zone
from ltv_tasks.pipeline.inspection.typed_samples import UNREAD_PREFIX, TypedSample
from ltv_tasks.settings import Settings
from ltv_tasks.validation.days import signals
from ltv_tasks.validation.days.sampling_noise import MARGIN_STANDARD_ERRORS
from ltv_tasks.validation.days.user_shares import PLACEHOLDER_PATTERN, SUSPECT_ID_PATTERN
from ltv_tasks.value.data.column_screening import KEYS_BY_TABLE, screen_columns

type TypedSamples = dict[str, TypedSample]

OUTCOME_COLUMNS_AND_TABLES = (("converted", "conversions"), ("clicked", "clicks"))
DOMINANCE_FACTOR = 10  # a suspect id is a placeholder if it has this many times the rows of the tenth most active one


class Leak(NamedTuple):
    """The `column` of `table`, under its loaded name if `is_loaded`, and the `evidence` that it reveals outcomes."""

    table: str
    column: str
    is_loaded: bool
    evidence: str


class Capability(NamedTuple):
    """A use of the log, and what the sample lacks for it. `shortfall` is None if it is enough."""

    name: str
    shortfall: str | None


class LogSummary(NamedTuple):
    """The extent of the sampled impressions. `day_count` spans the first to the last day."""

    day_count: int = 0
    user_count: int = 0
    rewarded_user_count: int = 0
    anonymous_share: float = 0
    date_only_share: float = 0


def find_placeholder_ids(database: DuckDBPyConnection) -> list[str]:
    """Return the values of user_id in the sampled impressions that stand for no user."""
    users = database.execute(
        "select user_id, count(*) from impressions where user_id is not null group by 1 order by 2 desc"
    ).fetchall()
    min_row_count = DOMINANCE_FACTOR * min((row_count for _, row_count in users[:10]), default=0)
    return sorted(
        user_id
        for user_id, row_count in users
        if PLACEHOLDER_PATTERN.fullmatch(user_id)
        or (row_count >= min_row_count and SUSPECT_ID_PATTERN.fullmatch(user_id))
    )


def label_impressions(database: DuckDBPyConnection, samples: TypedSamples, timezone: str) -> str | None:
    """Create the table `labeled` of the impressions with their day in `timezone`, reward, clicked and _outcome.

    Returns:
        What _outcome is: "conversion", else "click", or None if the log has neither.
    """
    impression_columns = samples["impressions"].landed_names
    outcomes = {}
    for column, table in OUTCOME_COLUMNS_AND_TABLES:
        if table in samples and samples[table].row_count:
            outcomes[column] = f"coalesce(impression_id in ({_select_impression_ids(table, samples[table])}), false)"
        elif column in impression_columns:
            outcomes[column] = f"coalesce({column}, false)"
    converted = outcomes.get("converted", "false")
    clicked = outcomes.get("clicked", "false")
    database.execute(
        f"create or replace temp table labeled as select columns(lambda name: name <> 'clicked'), "
        f"{converted} as reward, {clicked} as clicked, {outcomes.get('converted', clicked)} as _outcome, "
        f"{convert_to_zone('timestamp', timezone)}::date as day from impressions"
    )
    return "conversion" if "converted" in outcomes else "click" if outcomes else None


def _select_impression_ids(table: str, events: TypedSample) -> str:
    """Return a query for the impression of each row of `table`: its own, or the last one of its user and item."""
    queries = [f"select impression_id from {table}"] if "impression_id" in events.landed_names else []
    if events.landed_names.keys() >= {"user_id", "item_id"}:
        condition = "events.impression_id is null" if queries else "true"
        queries.append(
            f"select impressions.impression_id from {table} events asof join impressions "
            "on events.user_id = impressions.user_id and events.item_id = impressions.item_id "
            "and events.timestamp + to_days(coalesce(events.is_date_only, false)::int) >= impressions.timestamp "
            f"where {condition}"
        )
    return " union all ".join(queries) or "null"


def summarize_impressions(database: DuckDBPyConnection) -> LogSummary:
    """Return the summary of the table `labeled`, which must have rows."""
    [row] = database.execute(
        "select max(day) - min(day) + 1, count(distinct user_id), count(distinct user_id) filter (_outcome), "
        "avg((user_id is null)::int), avg(coalesce(_is_date_only, false)::int) from labeled"
    ).fetchall()
    return LogSummary(*row)


def find_impression_leaks(database: DuckDBPyConnection, impressions: TypedSample) -> list[Leak] | None:
    """Return the features and unread columns that predict the outcome too well, or None if outcomes are too few."""
    features = [column for column in impressions.feature_kinds if column in impressions.landed_names]
    columns = [*features, *(UNREAD_PREFIX + name for name in impressions.unread_columns)]
    select_list = "".join(f", {sql.quote_identifier(column)}" for column in columns)
    sample = database.sql(
        f"select _outcome, hash(coalesce(user_id, impression_id)) as _user{select_list} from labeled "
        f"qualify row_number() over (partition by _outcome order by hash(impression_id)) "
        f"<= {signals.UNCONVERTED_SAMPLE_ROWS}"
    ).to_arrow_table()
    for column in columns[len(features) :]:
        try:
            sample = sample.set_column(sample.schema.get_field_index(column), column, sample[column].cast(pa.float64()))
        except pa.ArrowInvalid:
            continue  # it is a category
    measured = signals.measure_sample_signals(sample, columns)
    if columns and not measured.auc:
        return None
    limit = signals.MAX_UNEXPLAINED_STRENGTH + MARGIN_STANDARD_ERRORS * measured.standard_error
    return [
        Leak(
            "impressions",
            column.removeprefix(UNREAD_PREFIX),
            column in features,
            f"alone predicts the outcome with an AUC of {max(auc, 1 - auc):.2f}",
        )
        for column, auc in measured.auc.items()
        if abs(auc - 0.5) > limit
    ]


def find_catalog_leaks(database: DuckDBPyConnection, samples: TypedSamples) -> list[Leak]:
    """Return the features of the users and the items in `samples` that know the future of the table `labeled`."""
    relations = {
        table: f"(select {', '.join(map(sql.quote_identifier, samples[table].landed_names))} from {table})"
        for table in KEYS_BY_TABLE
        if table in samples and samples[table].row_count
    }
    leaks = []
    for name, reason in screen_columns(database, relations, "(from labeled where user_id is not null)").leaks.items():
        table, _, column = name.partition(".")
        leaks.append(Leak(table, column, True, f"knows the future: {reason}"))
    return leaks


def assess_capabilities(
    samples: TypedSamples, summary: LogSummary, outcome: str | None, settings: Settings
) -> list[Capability]:
    """Return what the log of `samples`, whose impressions have `summary` and `outcome`, is enough for."""

    def find_shortfall(*requirements: tuple[object, str]) -> str | None:
        return "; ".join(need for is_met, need in requirements if not is_met) or None

    columns = samples["impressions"].landed_names if "impressions" in samples else {}
    has_outcome = (outcome, "impressions with conversions or clicks")
    has_days = (summary.day_count > settings.horizon_days, f"{settings.horizon_days + 1} days in a row")
    user_count = round(MIN_USERS / settings.value.held_out)
    rewarded_user_count = round(MIN_CONVERTED_USERS / settings.value.held_out)
    has_users = (
        summary.user_count >= user_count and summary.rewarded_user_count >= rewarded_user_count,
        f"about {user_count:,} users, {rewarded_user_count:,} of them with an outcome",
    )
    has_candidates = ("candidates" in samples, "a candidates table")
    return [
        Capability("the bandit", find_shortfall((outcome or "counts" in samples, f"{has_outcome[1]}, or counts"))),
        Capability("training Q", find_shortfall(has_outcome, has_days, (summary.user_count, "user ids"))),
        Capability("testing Q on held-out users", find_shortfall(has_outcome, has_days, has_users)),
        Capability(
            "weighing Q against bids", find_shortfall((columns.keys() & {"bid", "base_score"}, "bid or base_score"))
        ),
        Capability("budgets and the replayed gain", find_shortfall(has_candidates, ("bid" in columns, "bid"))),
        Capability(
            "the propensity-weighted gain", find_shortfall(has_candidates, ("propensity" in columns, "propensity"))
        ),
        Capability("an A/B readout", find_shortfall(has_outcome, ("experiment_group" in columns, "experiment_group"))),
    ]
