from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from evaluation.synthetic import (
    SETTINGS,
    FixedReturnTrajectories,
    build_replay,
    build_scored_auctions,
    build_steps,
    stub_scored_pages,
)

from ltv_tasks.evaluation.evidence import fit_held_out_effects
from ltv_tasks.evaluation.lift import combine_estimates, estimate_by_regression, estimate_by_weighting
from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.world import World
from ltv_tasks.statistics.estimates import UnsupportedEstimateError

WEIGHTED_NAMES = {"Self-normalized", "Doubly robust"}


def simulate_auctions(seed=0, auction_count=6000, explore=0.0, effect=1.0, explored_candidates=4):
    """Return auctions of four candidates, three a user, and their true lift at α = 0.2.

    The model predicts an `effect` of 1, plus noise of the same size.
    """
    rng = np.random.default_rng(seed)
    row_count = 4 * auction_count
    auction_index = np.repeat(np.arange(auction_count), 4)
    users = np.arange(auction_count) // 3
    user_value = rng.gamma(4, 0.25, auction_count)[users][auction_index]
    ecvr = 0.1 * rng.lognormal(0, 0.3, row_count) * user_value
    bid = rng.lognormal(0, 0.3, row_count)
    quality, noise = rng.normal(0, 0.15, (2, row_count))
    replay = build_replay(auction_index, bid, ecvr, [ecvr, user_value * (1 + quality + noise)])
    plain_winners = replay.auctions.select_winners(0)
    random_rows = 4 * np.arange(auction_count) + rng.integers(explored_candidates, size=auction_count)
    shown_rows = np.where(rng.random(auction_count) < explore, random_rows, plain_winners)
    is_explorable = shown_rows % 4 < explored_candidates
    propensity = (1 - explore) * (shown_rows == plain_winners) + explore / explored_candidates * is_explorable
    expected_future = user_value * np.maximum(1 + effect * quality, 0)
    reward = (rng.random(auction_count) < ecvr[shown_rows]).astype(float)
    future = rng.poisson(expected_future[shown_rows] * rng.gamma(2, 0.5, auction_count)[users]).astype(float)
    true_q = ecvr + expected_future
    true_gain = true_q[replay.auctions.select_winners(0.2)].sum() - true_q[plain_winners].sum()
    impressions = build_steps(users, FixedReturnTrajectories, reward=reward, future=future, propensity=propensity)
    return build_scored_auctions(replay, shown_rows, impressions), true_gain / ecvr[shown_rows].sum()


def simulate_held_out(**options):
    return simulate_auctions(**options)[0]


def estimate_lift(held_out, alpha, items=None):
    """Estimate the lift at `alpha` and β = 1, with each auction's mean predictions as the controls."""
    replay = held_out.replay
    auction_index = replay.auctions.auction_index
    means = [np.bincount(auction_index, part) / np.bincount(auction_index) for part in replay.q_parts]
    immediate, future = replay.q_parts[:, held_out.logged_rank > 0]
    controls = np.column_stack([np.ones(len(future)), *means])
    scored = stub_scored_pages(held_out.impressions, controls, items, immediate=immediate, advantage=future - means[1])
    q_gains = replay.compute_q_gains(replay.run_auctions(alpha, 1))
    mean_reward = held_out.impressions.get_column("reward").mean()
    estimates = estimate_by_regression(fit_held_out_effects(scored, SETTINGS), q_gains, mean_reward)
    try:
        return combine_estimates(estimates + estimate_by_weighting(held_out, alpha, 1, SETTINGS.gamma), {})
    except UnsupportedEstimateError as error:
        return combine_estimates(estimates, dict.fromkeys(WEIGHTED_NAMES, str(error)))


def drop_propensities(held_out):
    impressions = held_out.impressions
    return replace(held_out, impressions=replace(impressions, table=impressions.table.drop_columns("propensity")))


@pytest.mark.parametrize(("explore", "names"), [(0, {"Regression"}), (0.5, {"Regression", *WEIGHTED_NAMES})])
def test_intervals_cover_the_true_lift(explore, names):
    replications = [simulate_auctions(seed, explore=explore) for seed in range(200)]
    true_lift = np.mean([lift for _, lift in replications])
    evaluations = [estimate_lift(held_out, 0.2) for held_out, _ in replications]
    for name in names:
        estimates = [evaluation.find_estimate(name) for evaluation in evaluations]
        assert np.mean([estimate.low <= true_lift <= estimate.high for estimate in estimates]) >= 0.9
        assert np.mean([estimate.lift for estimate in estimates]) == pytest.approx(true_lift, rel=0.25)


def test_the_long_term_interval_covers_zero_without_a_long_term_effect():
    evaluations = [estimate_lift(simulate_held_out(seed=seed, effect=0), 0.2) for seed in range(60)]
    estimates = [evaluation.find_estimate("Regression, long-term part") for evaluation in evaluations]
    assert np.mean([estimate.low <= 0 <= estimate.high for estimate in estimates]) >= 0.9


@pytest.mark.parametrize(("explore", "expected_name"), [(0, "Regression"), (0.5, "Doubly robust")])
def test_a_model_with_the_wrong_sign_is_detected_as_harmful(explore, expected_name):
    harm = estimate_lift(simulate_held_out(auction_count=30_000, explore=explore, effect=-3), 0.2).harm
    assert harm.name == expected_name
    assert harm.high < 0


def test_the_lift_excludes_the_cost_of_exploration():
    plain_estimate = estimate_lift(simulate_held_out(explore=0.5), 0).harm
    assert (plain_estimate.low, plain_estimate.high) == (0, 0)


@pytest.mark.parametrize(
    ("create_held_out", "reason"),
    [
        (lambda: None, "No mature held-out auction has a propensity below 1"),
        (simulate_held_out, "has a propensity below 1"),
        (lambda: drop_propensities(simulate_held_out(explore=0.5)), "has a propensity below 1"),
        (lambda: simulate_held_out(explore=0.01), "effective sample"),
        (
            lambda: simulate_held_out(explore=0.6, explored_candidates=2, auction_count=20_000),
            "no chance of being shown",
        ),
    ],
)
def test_weighted_estimates_are_unavailable_without_support(create_held_out, reason):
    with pytest.raises(UnsupportedEstimateError, match=reason):
        estimate_by_weighting(create_held_out(), 0.2, 1, SETTINGS.gamma)


def test_no_estimate_is_available_with_too_few_users():
    held_out = simulate_held_out(auction_count=150, explore=0.5)
    with pytest.raises(UnsupportedEstimateError, match="50 held-out users"):
        estimate_lift(held_out, 0.2)
    with pytest.raises(UnsupportedEstimateError, match="50 held-out users"):
        estimate_by_weighting(held_out, 0.2, 1, SETTINGS.gamma)
    assert combine_estimates([], {}).harm is None


def test_the_lift_is_estimated_without_a_base_score():
    held_out = simulate_held_out(auction_count=30_000)
    auctions = replace(held_out.replay.auctions, base_score=np.zeros(120_000))
    assert estimate_lift(replace(held_out, replay=replace(held_out.replay, auctions=auctions)), 1).harm.low > 0


def simulate_marketplace(day_count=8, gamma=0.8, horizon=15):
    """Return a marketplace's first auctions with the true Q as the model's, and the item index of each candidate."""
    market = Marketplace(World(users=8000, late_items=0, logged_auctions=1))
    days = [market.step() for _ in range(day_count + horizon)]
    users = [pc.index_in(day.impressions["user_id"], market.user_ids).to_numpy() for day in days]
    rewards = [day.impressions["converted"].to_numpy().astype(float) for day in days]
    totals = np.array([np.bincount(*pair, len(market.user_ids)) for pair in zip(users, rewards, strict=True)])
    futures = []
    for day in range(day_count):
        remaining = gamma ** np.arange(1, horizon + 1) @ totals[day + 1 : day + 1 + horizon] + totals[day]
        for user, reward in zip(users[day], rewards[day], strict=True):
            remaining[user] -= reward
            futures.append(remaining[user])
    candidates = pa.concat_tables(day.candidates for day in days[:day_count])
    candidates = candidates.rename_columns({"impression_id": "request_id"})
    auction_index = candidates["request_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    replay = build_replay(
        auction_index, candidates["bid"], candidates["ecvr"], market.truth(candidates, gamma, horizon)
    )
    impressions = build_steps(
        np.concatenate(users[:day_count]),
        FixedReturnTrajectories,
        reward=np.concatenate(rewards[:day_count]),
        future=futures,
    )
    held_out = build_scored_auctions(replay, np.flatnonzero(candidates["won"].to_numpy()), impressions)
    return held_out, candidates["item_id"].combine_chunks().dictionary_encode().indices.to_numpy()


def test_marketplace_estimates_cover_the_true_lift_and_exclude_that_which_a_noisy_model_predicts():
    exact, item_index = simulate_marketplace()
    is_shown = exact.logged_rank > 0
    true_parts = exact.replay.q_parts
    noise = 0.3 + 0.06 * np.random.default_rng(0).normal(size=240)[item_index]
    noisy = replace(exact, replay=replace(exact.replay, q_parts=np.array([true_parts[0], noise])))
    evaluations = []
    for held_out in (exact, noisy):
        exposure_change = held_out.replay.run_auctions(0.5, 1).exposure - held_out.replay.plain.exposure
        true_lifts = true_parts @ exposure_change / true_parts[0, is_shown].sum()
        evaluations.append(estimate_lift(held_out, 0.5, item_index[is_shown]))
        for estimate, true_lift in zip(evaluations[-1].estimates, (true_lifts.sum(), *true_lifts), strict=True):
            assert estimate.low < true_lift < estimate.high
    assert evaluations[0].estimates[2].low > 0
    predicted_gain = noisy.replay.compute_q_gains(noisy.replay.run_auctions(0.5, 1)).sum()
    assert evaluations[1].harm.high < predicted_gain / exact.impressions.get_column("reward").mean()


def test_no_long_term_part_is_claimed_without_an_advantage():
    rng = np.random.default_rng(0)
    immediate = rng.random(2000)
    reward = (rng.random(2000) < immediate).astype(float)
    steps = build_steps(np.arange(2000), FixedReturnTrajectories, reward=reward, future=immediate + rng.random(2000))
    scored = stub_scored_pages(steps, np.ones((2000, 1)), None, immediate=immediate, advantage=np.zeros(2000))
    total, _, long_term = estimate_by_regression(fit_held_out_effects(scored, SETTINGS), np.array([0.1, 0]), 1)
    assert (long_term.low, long_term.lift) == (0, pytest.approx(0.1, abs=0.01))
    assert total.low < 0.2 < total.high
