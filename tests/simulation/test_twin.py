import copy

import pytest

from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.policies import create_blended_policy, create_experiment_policy
from ltv_tasks.simulation.replications import compute_true_experiment
from ltv_tasks.simulation.twin import Tally
from ltv_tasks.simulation.world import World


def test_the_effect_measured_with_a_twin_matches_the_markov_chain():
    world = World(users=10_000, late_items=0, conversion_delay=None)
    market = Marketplace(world)
    twin = copy.deepcopy(market)
    treated = Tally("a", 0.5)
    untreated = Tally("a", 0.5)
    for _ in range(8):
        treated.add(market.step(create_experiment_policy(create_blended_policy(0.8), "a", 0.5)))
        untreated.add(twin.step())
    effect = treated.against(untreated)
    expected = compute_true_experiment(world, 0.8, 8)
    assert effect.conversions == pytest.approx(expected["conversions"][-1], abs=3 * effect.conversions_error)
    assert effect.conversions_error < 0.003
    assert effect.revenue == pytest.approx(expected["revenue"][-1], abs=0.01)
    assert effect.payments_given_up > 0.05
    assert set(untreated.against(untreated).model_dump().values()) == {0}
