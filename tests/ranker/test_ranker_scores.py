"""Scores and prices under both weights and each billed event, against values that are calculated by hand."""

from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.artifacts.value_format import RankingWeights
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.ranker import Ranker
from ltv_ranker.settings import RankerSettings
from ltv_ranker.workspace import RankerWorkspace

DRAWN_RATE = 0.25


class StubModel:
    """A value model in which item a has the parts 0.4 and 0.1, and item b has 0.1 and 0.3."""

    version = "v000001"
    bidders = None

    def __init__(self, **weights):
        self.weights = RankingWeights(**weights)

    def compute_q(self, requests):
        self.columns = requests.columns
        return np.array([[0.5, 0.4], [0.4, 0.1]])


class StubPosteriors:
    def __init__(self, success):
        self.success = success

    def draw_rates(self, item_ids, rng):
        return np.full(len(item_ids), DRAWN_RATE)


def build_requests(**columns):
    return pa.table({"request_id": ["r", "r"], "user_id": ["u", "u"], "item_id": ["a", "b"], **columns})


def rank_without_model(billing, posteriors=None, **columns):
    settings = RankerSettings(billing=billing, ranking={"mode": "off"})
    return Ranker(settings, None, posteriors).rank(build_requests(**columns)).to_pydict()


@pytest.mark.parametrize(
    ("beta", "scores", "prices"),
    [(1, [0.45, 0.4], [3, None]), (0.5, [0.35, 0.375], [None, 3.5]), (0, [0.25, 0.35], [None, 2])],
)
def test_beta_weighs_only_the_immediate_part(beta, scores, prices):
    ranker = Ranker(RankerSettings(), StubModel(alpha=0.5, beta=beta), None)
    ranked = ranker.rank(build_requests(bid=[4, 4], ecvr=[0.1, 0.1])).to_pydict()
    assert ranked["score"] == pytest.approx(scores)
    assert ranked["price"] == pytest.approx(prices)
    assert (ranked["q"], ranked["q_immediate"]) == ([0.5, 0.4], [0.4, 0.1])
    assert ranked["q_future"] == pytest.approx([0.1, 0.3])


def test_without_a_base_score_the_unweighted_q_ranks():
    ranked = Ranker(RankerSettings(), StubModel(alpha=0.5, beta=0), None).rank(build_requests())
    assert ranked["score"].to_pylist() == [0.5, 0.4]


@pytest.mark.parametrize(
    ("billing", "rates", "prices"),
    [
        ("conversion", {"ecvr": [0.5, 0.1], "ectr": [0.1, 0.4]}, [0.8, None]),
        ("click", {"ecvr": [0.5, 0.1], "ectr": [0.1, 0.4]}, [None, 0.5]),
        ("click", {"ecvr": [0.5, 0.1]}, [0.8, None]),
        ("impression", {"ecvr": [0.5, None]}, [None, 2]),
        ("impression", {}, [None, 2]),
    ],
)
def test_prices_are_per_billed_event_and_the_rates_are_unchanged(billing, rates, prices):
    ranked = rank_without_model(billing, bid=[2, 4], **rates)
    assert ranked["price"] == pytest.approx(prices)
    assert {name: ranked[name] for name in ("ecvr", "ectr") if name in ranked} == rates
    assert ranked["q"] == ranked["q_immediate"] == ranked["q_future"] == [None, None]


@pytest.mark.parametrize(
    ("billing", "rate_column", "other_event"), [("conversion", "ecvr", "click"), ("click", "ectr", "conversion")]
)
@pytest.mark.parametrize("first_rate", [0.1, None])
def test_a_missing_rate_is_drawn_only_from_posteriors_of_the_billed_event(
    billing, rate_column, other_event, first_rate
):
    columns = {"bid": [2, 4], "ecvr": [0.9, 0.9], "ectr": [0.9, 0.9], rate_column: [first_rate, None]}
    ranked = rank_without_model(billing, StubPosteriors(billing), **columns)
    assert ranked[rate_column] == [first_rate or DRAWN_RATE, DRAWN_RATE]
    assert ranked["score"][1] == 4 * DRAWN_RATE
    with pytest.raises(InvalidInputError, match=f"no {rate_column}, and no posteriors of {billing}s"):
        rank_without_model(billing, StubPosteriors(other_event), **columns)


def test_an_ectr_above_one_is_an_error():
    with pytest.raises(InvalidInputError, match="ectr must be a finite number from 0 to 1"):
        rank_without_model("click", bid=[2, 4], ectr=[0.1, 7])


def test_the_model_reads_rates_as_float64_and_no_all_null_rate():
    model = StubModel(alpha=0.5, billing="click")
    requests = build_requests(bid=[2, 4], ectr=pa.array([0.5, 0.25], pa.float32()), ecvr=[None, None])
    Ranker(RankerSettings(billing="click"), model, None).rank(requests)
    assert model.columns["ectr"] == pa.array([0.5, 0.25]) and "ecvr" not in model.columns


def test_ecvr_is_not_the_click_rate_of_a_model_that_was_calibrated_on_ectr():
    model = StubModel(alpha=0.5, billing="click", uses_ectr=True)
    ranker = Ranker(RankerSettings(billing="click"), model, StubPosteriors("click"))
    ranked = ranker.rank(build_requests(bid=[2, 4], ecvr=[0.01, 0.01])).to_pydict()
    assert ranked["ectr"] == [DRAWN_RATE] * 2 and ranked["score"] == pytest.approx([0.5, 0.7])


@pytest.mark.parametrize("billing", ["click", "impression"])
def test_a_model_of_release_0_1_weighs_q_only_against_ecvr(billing):
    ranker = Ranker(RankerSettings(billing=billing), StubModel(alpha=0.5), None)
    with pytest.raises(InvalidInputError, match=r"release 0\.1"):
        ranker.rank(build_requests(bid=[2, 4], ecvr=[0.1, 0.1], ectr=[0.5, 0.5]))


def test_a_model_of_another_billed_event_is_an_error():
    ranker = Ranker(RankerSettings(billing="click"), StubModel(alpha=0.5, billing="conversion"), None)
    with pytest.raises(InvalidInputError, match=r'billing is "click".* calibrated on bids per conversion'):
        ranker.rank(build_requests(bid=[2, 4], ecvr=[0.1, 0.1]))


def test_a_ranker_without_a_workspace_takes_billing_from_the_model(tmp_path, monkeypatch):
    workspace = RankerWorkspace.open(tmp_path)
    monkeypatch.setattr("ltv_ranker.ranker.open_temporary_workspace", lambda _: nullcontext(workspace))
    monkeypatch.setattr("ltv_ranker.ranker.load_value_model", lambda *_: StubModel(alpha=0.5, billing="impression"))
    ranked = Ranker.load("s3://bucket/prefix").rank(build_requests(bid=[2, 4]))
    assert ranked["score"].to_pylist() == pytest.approx([1.25, 2.2])


@pytest.mark.parametrize(("own_ads_set_prices", "price"), [(False, 0), (True, 2)])
def test_a_ranker_from_a_url_prices_own_ads_as_its_model_was_calibrated(
    monkeypatch, tmp_path, own_ads_set_prices, price
):
    model = StubModel(alpha=0, billing="impression", own_ads_set_prices=own_ads_set_prices)
    monkeypatch.setattr(
        "ltv_ranker.ranker.open_temporary_workspace", lambda _: nullcontext(RankerWorkspace.open(tmp_path))
    )
    monkeypatch.setattr("ltv_ranker.ranker.load_value_model", lambda *_: model)
    ranked = Ranker.load("s3://bucket/prefix").rank(build_requests(bid=[2, 4], bidder_id=["shop", "shop"]))
    assert ranked["price"].to_pylist() == [None, price]
