from datetime import date, timedelta

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ltv_ranker.auction.assignment import is_in_treatment
from ltv_tasks.experiment.adjustment import estimate_daily_lifts
from ltv_tasks.experiment.analysis import METRICS, compute_daily_margins, compute_readout
from ltv_tasks.experiment.exposures import Exposures
from ltv_tasks.experiment.sequential import compute_critical_value
from ltv_tasks.reports.experiment import render_experiment_page
from ltv_tasks.simulation.replications import compute_true_experiment, simulate_experiment_steps
from ltv_tasks.simulation.world import World

FIRST_DAY = date(2025, 3, 1)
ITEMS = pd.DataFrame({"item_id": ["a", "b"], "bidder_id": ["<script>x</script>", "bee"]})


@pytest.fixture
def steps():
    """Ten days in which treated users convert 1.5 times as often. The last day's zeros are not final."""
    rng = np.random.default_rng(0)
    count = 20_000
    user = rng.integers(1500, size=count).astype(str)
    day = rng.integers(10, size=count)
    is_treated = is_in_treatment(pa.array(user), "test", 0.4)
    reward = (rng.random(count) < np.where(is_treated, 0.3, 0.2)).astype(float)
    return pd.DataFrame(
        {
            "user_id": user,
            "item_id": rng.choice(["a", "b", "unlisted"], count),
            "day": [FIRST_DAY + timedelta(int(offset)) for offset in day],
            "timestamp": pd.Timestamp(FIRST_DAY) + pd.to_timedelta(day + rng.random(count), "D"),
            "experiment_group": np.where(is_treated, "treatment", "control"),
            "price": rng.uniform(1, 3, count),
            "reward": np.where((day == 9) & (reward == 0), np.nan, reward),
        }
    )


def run_readout(steps, items=ITEMS, start=None, name="test", billing="conversion"):
    with duckdb.connect() as database:
        database.register("steps", steps)
        database.register("items", items)
        return compute_readout(Exposures(database, "steps", "items", start, billing), name, 0.4)


def compute_user_totals(steps, rows):
    """Each group's totals by user over `rows`, with zeros for the other users enrolled by then."""
    selected_steps = steps[rows].assign(impressions=1, revenue=steps.price * steps.reward)
    user_groups = steps[steps.day <= selected_steps.day.max()].groupby("user_id").experiment_group.first()
    totals = (
        selected_steps.groupby("user_id")[["reward", "impressions", "revenue"]]
        .sum()
        .reindex(user_groups.index, fill_value=0)
    )
    return totals[user_groups == "treatment"], totals[user_groups == "control"]


def test_every_slice_equals_a_direct_calculation(steps):
    readout = run_readout(steps)
    for metrics, rows, critical_value in [
        (readout.days[1].metrics, steps.day == FIRST_DAY + timedelta(1), compute_critical_value(2)),
        (readout.weeks[1].metrics, steps.day >= FIRST_DAY + timedelta(7), compute_critical_value(10)),
        (readout.bidders["bee"], steps.item_id == "b", compute_critical_value(10, comparison_count=2)),
    ]:
        groups = compute_user_totals(steps, rows)
        for metric, column in {"conversions": "reward", "impressions": "impressions", "revenue": "revenue"}.items():
            ratio = groups[0][column].mean() / groups[1][column].mean()
            error = np.sqrt(sum(group[column].var(ddof=0) / len(group) / group[column].mean() ** 2 for group in groups))
            comparison = metrics[metric]
            assert (comparison.low, comparison.lift, comparison.high) == pytest.approx(
                ratio * np.exp(critical_value * error * np.array([-1, 0, 1])) - 1
            )
        rates = [group.reward.sum() / group.impressions.sum() for group in groups]
        assert metrics["conversion_rate"].lift == pytest.approx(rates[0] / rates[1] - 1)
    treated, control = (group.reward.mean() for group in compute_user_totals(steps, steps.day >= FIRST_DAY))
    overall = readout.overall.metrics["conversions"]
    assert (overall.treatment, overall.control) == pytest.approx((treated, control))
    assert overall.raw_lift == pytest.approx(treated / control - 1)
    assert overall.low < 0.5 < overall.high
    assert readout.overall.metrics["conversion_rate"].sign == 1
    assert [week.final for week in readout.weeks] == [True, False]
    assert readout.warnings == readout.notes == []
    assert "expected_payments" not in readout.overall.metrics


@pytest.fixture
def click_steps(steps):
    """The steps with rates and clicks. Treated users click half as often."""
    rng = np.random.default_rng(1)
    ectr = np.where(steps.experiment_group == "treatment", 0.3, 0.6)
    return steps.assign(ectr=ectr, ecvr=rng.uniform(0, 0.2, len(steps)), clicked=rng.random(len(steps)) < ectr)


@pytest.mark.parametrize(
    ("billing", "absent_columns", "revenue", "expected_payments"),
    [
        ("conversion", [], "price * reward", "price * ecvr"),
        ("click", [], "price * clicked", "price * ectr"),
        ("click", ["ectr"], "price * clicked", "price * ecvr"),
        ("impression", ["ectr", "ecvr", "clicked"], "price", "price"),
    ],
)
def test_payments_follow_the_billed_event(click_steps, billing, absent_columns, revenue, expected_payments):
    readout = run_readout(click_steps.drop(columns=absent_columns), billing=billing)
    user_counts = click_steps.groupby("experiment_group").user_id.nunique()
    for metrics, rows in [
        (readout.overall.metrics, click_steps),
        (readout.bidders["bee"], click_steps[click_steps.item_id == "b"]),
    ]:
        for name, formula in {"revenue": revenue, "expected_payments": expected_payments}.items():
            expected = rows.eval(formula).groupby(rows.experiment_group).sum() / user_counts
            assert [metrics[name].control, metrics[name].treatment] == pytest.approx(expected.tolist())
    assert readout.notes == []
    assert f"Each {billing} is billed" in str(readout)
    assert f"Each {billing} is billed" in render_experiment_page(readout)


def test_billing_by_click_without_clicked_shows_no_revenue_and_says_why(click_steps):
    null_clicks = pd.array([None] * len(click_steps), "boolean")
    for steps in (click_steps.drop(columns="clicked"), click_steps.assign(clicked=null_clicks)):
        readout = run_readout(steps, billing="click")
        assert "revenue" not in readout.overall.metrics and "expected_payments" in readout.overall.metrics
        assert "Revenue is not shown" in str(readout)
    assert "Revenue is not shown" in render_experiment_page(readout)


def test_impressions_without_clicked_are_counted_in_a_note(click_steps):
    clicked = click_steps.clicked.astype("boolean").mask(click_steps.index < 1200)
    readout = run_readout(click_steps.assign(clicked=clicked), billing="click")
    assert readout.notes == ["1,200 impressions have no `clicked` value, and add no revenue."]


def test_lost_users_are_a_ratio_mismatch(steps):
    readout = run_readout(steps[(steps.experiment_group == "control") | (steps.user_id.astype(int) % 2 == 0)])
    assert readout.ratio_mismatch
    assert "Do not decide" in render_experiment_page(readout)


def test_a_user_in_both_groups_is_flagged_and_stays_in_the_first(steps):
    before = run_readout(steps)
    user = steps[steps.experiment_group == "control"].user_id.iloc[0]
    steps.loc[steps[steps.user_id == user].timestamp.idxmax(), "experiment_group"] = "treatment"
    after = run_readout(steps)
    assert after.users_in_both_groups == 1
    assert "both groups" in str(after)
    assert after.overall.metrics["conversions"] == before.overall.metrics["conversions"]


def test_days_of_another_experiment_and_missing_days_are_reported(steps):
    assert "another experiment" in str(run_readout(steps, name="later"))
    readout = run_readout(steps[steps.day != FIRST_DAY + timedelta(4)], start=FIRST_DAY + timedelta(2))
    assert (readout.overall.first, readout.missing_days) == (FIRST_DAY + timedelta(2), [FIRST_DAY + timedelta(4)])


@pytest.mark.parametrize("rows", [slice(20), slice(1)])
def test_too_few_users_get_no_interval(steps, rows):
    readout = run_readout(steps[rows].drop(columns="price"), ITEMS[["item_id"]])
    assert [metric.low for metric in readout.overall.metrics.values()] == [None] * 3
    assert "too few users" in render_experiment_page(readout)


def test_bidder_names_are_html_escaped(steps):
    page = render_experiment_page(run_readout(steps))
    assert "&lt;script&gt;x" in page
    assert "<script>" not in page


def test_clicks_and_order_value_are_shown_and_missing_values_are_counted(click_steps):
    has_value = (click_steps.reward == 1) & (click_steps.index >= 100)
    steps = click_steps.assign(conversion_value=(10 * click_steps.price).where(has_value))
    readout = run_readout(steps.assign(price=steps.price.where(steps.index >= 30)))
    groups = steps.groupby("experiment_group")
    for name, column in {"clicks": "clicked", "order_value": "conversion_value"}.items():
        metric = readout.overall.metrics[name]
        assert [metric.control, metric.treatment] == pytest.approx(
            list(groups[column].sum() / groups.user_id.nunique())
        )
    assert readout.notes == [
        "30 impressions have no `price`, and add no revenue.",
        f"{steps.reward[:100].sum():.0f} conversions have no `value`, and add no order value.",
    ]
    assert "Order value per user" in render_experiment_page(readout)


@pytest.mark.parametrize("later_group", [None, "holdout"])
def test_later_impressions_count_whatever_their_group(steps, later_group):
    is_first = steps.timestamp == steps.groupby("user_id").timestamp.transform("min")
    readout = run_readout(steps.assign(experiment_group=steps.experiment_group.where(is_first, later_group)))
    expected = run_readout(steps).overall.metrics["conversions"]
    assert readout.overall.metrics["conversions"].model_dump() == pytest.approx(expected.model_dump())
    (note,) = readout.notes
    assert note.startswith(f"{(~is_first).sum():,} impressions of enrolled users are logged as neither")


def test_every_impression_is_counted_or_reported_as_excluded(steps):
    steps.loc[steps.user_id == "1", "experiment_group"] = "Treatment"
    steps.loc[steps.user_id == "2", "experiment_group"] = None
    with duckdb.connect() as database:
        database.register("steps", steps)
        exposures = Exposures(database, "steps", None, FIRST_DAY + timedelta(1), "conversion", "(from steps limit 50)")
        readout = compute_readout(exposures, "test", 0.4)
    later_steps = steps[steps.day > FIRST_DAY]
    assert {exclusion.reason: exclusion.impression_count for exclusion in readout.exclusions} == {
        "anonymous": (steps.day[:50] > FIRST_DAY).sum(),
        "before_start": ((steps.day == FIRST_DAY) & ~steps.user_id.isin(["1", "2"])).sum(),
        "no_group": (later_steps.user_id == "2").sum(),
        "other_group": (later_steps.user_id == "1").sum(),
    }
    impressions = readout.overall.metrics["impressions"]
    counted = impressions.treatment * readout.treated_users + impressions.control * readout.control_users
    assert counted == pytest.approx((~later_steps.user_id.isin(["1", "2"])).sum())
    assert 'such as "Treatment"' in str(readout)


@pytest.mark.parametrize("outlier_count", [1, 4])
def test_outlying_users_are_capped_in_every_slice_and_reported(steps, outlier_count):
    control_steps = steps[(steps.experiment_group == "control") & (steps.reward == 1) & (steps.item_id == "b")]
    outliers = control_steps.drop_duplicates("user_id")[:outlier_count]
    readout = run_readout(pd.concat([steps, *[outliers] * 1500]))
    conversions = readout.overall.metrics["conversions"]
    assert conversions.raw_lift < 0 < conversions.low < 0.5 < conversions.high
    for metric in (readout.bidders["bee"]["conversions"], readout.weeks[0].metrics["revenue"]):
        assert metric.lift > 0 and metric.low < 0.5 < metric.high
    assert readout.caps.keys() == {"conversions", "impressions", "revenue"}
    for output in (str(readout), render_experiment_page(readout)):
        assert f"Outliers in conversions: 0 treated and {outlier_count} control users are capped" in output


def test_intervals_read_daily_cover_the_true_lift():
    truth = compute_true_experiment(World(late_items=0), 0.9, 5)
    is_covered = []
    for population in range(10):
        with duckdb.connect() as database:
            world = World(users=3000, late_items=0, population=population)
            database.register("steps", simulate_experiment_steps(world, 0.9, 5, earlier_days=2))
            buckets = Exposures(database, "steps", None, None).compute_bucket_sums()
        lifts = estimate_daily_lifts(buckets, {name: METRICS[name] for name in truth})
        for name, true_lifts in truth.items():
            errors = np.abs(lifts[name].log_ratios - np.log1p(true_lifts))
            is_covered.append(np.all(errors[1:] <= compute_daily_margins(lifts[name])[1:]))
    assert np.mean(is_covered) >= 0.9
