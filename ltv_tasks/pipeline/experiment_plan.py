"""Plans an experiment by replaying an A/A test on the latest built steps."""

from collections.abc import Iterable
from datetime import timedelta

from duckdb import DuckDBPyConnection

from ltv_ranker.auction.billing import Billing
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.experiment.adjustment import estimate_daily_lifts
from ltv_tasks.experiment.analysis import select_metrics
from ltv_tasks.experiment.exposures import Exposures
from ltv_tasks.experiment.plan import ExperimentPlan, plan_share
from ltv_tasks.experiment.recommendation import METRIC_BY_REWARD
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.snapshot import Snapshot

PLANNED_SHARES = (0.05, 0.1, 0.2, 0.3, 0.5)
MAX_REPLAY_DAYS = 91
EARLIER_DAYS_SHARE = 1 / 3  # of the logs, precedes the replay and supplies the users' earlier behaviour
MAX_EARLIER_DAYS = 28


def plan_experiment(workspace: Workspace, effect: float, metric: str | None, power: float) -> ExperimentPlan:
    """Plan the detection of the relative `effect` in `metric`, by default the reward, with `power` in `workspace`.

    Raises:
        InvalidInputError: `effect` is out of range, no steps are built, or they lack the columns of `metric`.
    """
    if not 0 < abs(effect) < 1:
        raise InvalidInputError(f"effect must be between -1 and 1 and not 0, but is {effect:g}. For +5%, give 0.05.")
    settings = workspace.settings
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        if not snapshot or not snapshot.list_step_files():
            raise InvalidInputError("No impressions are built, and a plan is computed from them. Run `ltv build`.")
        steps = sql.scan_parquet(snapshot.list_step_files())
        shares = sorted({*PLANNED_SHARES, settings.experiment.share})
        metric = metric or METRIC_BY_REWARD[settings.reward]
        return plan_from_steps(database, steps, settings.billing, metric, effect, power, shares)


def plan_from_steps(
    database: DuckDBPyConnection,
    steps: str,
    billing: Billing,
    metric: str,
    effect: float,
    power: float,
    shares: Iterable[float],
) -> ExperimentPlan:
    """Plan each of `shares` from the SQL table expression `steps` in `database`, as `plan_experiment` describes."""
    ((first_day, last_day),) = database.sql(f"select min(day), max(day) from {steps}").fetchall()
    if first_day is None:
        raise InvalidInputError("No built impression has a user_id, and an experiment assigns users.")
    logged_days = (last_day - first_day).days + 1
    replay_days = min(logged_days - min(int(logged_days * EARLIER_DAYS_SHARE), MAX_EARLIER_DAYS), MAX_REPLAY_DAYS)
    replay_steps = f"""(
        select columns(lambda name: name != 'experiment_group'),
            if(hash(user_id, 'replay') % 2 = 0, 'treatment', 'control') as experiment_group
        from {steps}
    )"""
    exposures = Exposures(database, replay_steps, None, last_day - timedelta(replay_days - 1), billing)
    metrics = select_metrics(exposures)
    if metric not in metrics:
        raise InvalidInputError(f"metric is {metric!r}, but the logs have the columns of only {', '.join(metrics)}.")
    replay = estimate_daily_lifts(exposures.compute_bucket_sums(), {metric: metrics[metric]})[metric]
    return ExperimentPlan(
        metric=metric,
        effect=effect,
        power=power,
        first_day=exposures.first_day,
        day_count=exposures.day_count,
        missing_day_count=exposures.day_count - len(exposures.has_pending_rewards),
        user_count=int(exposures.treated_user_counts[-1] + exposures.control_user_counts[-1]),
        shares=[plan_share(replay, share, effect, power) for share in shares],
    )
