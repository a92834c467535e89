"""Properties of seeded random pages with shared bidders, repeated items, ties and exploration, through the ranker."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ltv_ranker.artifacts.value_format import RankingWeights
from ltv_ranker.ranker import Ranker
from ltv_ranker.settings import RankerSettings

PAGE_COUNT = 150
SLOT_COUNT = 3
RESULT_COLUMNS = ["slot", "price", "rival_item_id", "winning_bid"]


def generate_pages(seed):
    """Return candidates in which the rows of a page are not adjacent. Bids and rates are exact in binary."""
    rng = np.random.default_rng(seed)
    request_id = rng.permutation(np.arange(PAGE_COUNT).repeat(rng.integers(1, 9, PAGE_COUNT)))
    row_count = len(request_id)
    return pd.DataFrame(
        {
            "request_id": request_id,
            "user_id": "u",
            "item_id": rng.choice(list("abcdefghij"), row_count),
            "bidder_id": rng.choice(["x", "y", "a", None], row_count),  # the bidder a is not the item a
            "bid": rng.integers(0, 16, row_count) / 4,
            "ecvr": rng.choice([0, 0.125, 0.25, 0.5], row_count),
            "reserve": rng.choice([0, 0.5], PAGE_COUNT)[request_id],
            "eligible": rng.random(row_count) < 0.9,
            "context_q": rng.random(row_count),
        }
    )


def rank_pages(pages, alpha, slots=SLOT_COUNT, **ranking):
    """Rank `pages` with a model whose Q is their column context_q. The random draws are the same in every call."""
    model = SimpleNamespace(
        version="v000001",
        weights=RankingWeights(alpha=alpha),
        bidders=None,
        compute_q=lambda requests: np.outer([1, 0], requests.columns["context_q"]),
    )
    ranker = Ranker(RankerSettings(ranking=ranking), model, None, seed=0)
    return ranker.rank(pa.table(pages), slots, explain=True).to_pandas()


def replace_bids(pages, bids):
    return pages.assign(bid=bids.reindex(pages.index).fillna(pages.bid))


def sample_one_per_page(rows, seed):
    return rows.groupby("request_id").sample(random_state=seed)


def run_reference_auctions(pages, alpha, own_ads_set_prices):
    """Return the slot, the price and the price-setting item of each winner, by row, with one loop per page."""
    pages = pages.assign(score=(1 - alpha) * (pages.bid * pages.ecvr) + alpha * pages.context_q)
    rows = list(pages.query("eligible and bid >= reserve").fillna({"bidder_id": ""}).itertuples())

    def get_owner(row):
        return row.bidder_id, row.item_id if own_ads_set_prices or not row.bidder_id else None

    results = {}
    for request_id in range(PAGE_COUNT):
        remaining = sorted((row for row in rows if row.request_id == request_id), key=lambda row: -row.score)
        for slot in range(1, SLOT_COUNT + 1):
            if not remaining:
                break
            winner = remaining[0]
            results[winner.Index] = (slot, winner.reserve, "")
            rival = next((row for row in remaining if get_owner(row) != get_owner(winner)), None)
            if rival and winner.ecvr:
                price = (rival.score - alpha * winner.context_q) / ((1 - alpha) * winner.ecvr)
                if price > winner.reserve:
                    results[winner.Index] = (slot, pytest.approx(price), rival.item_id)
            remaining = [row for row in remaining if row.item_id != winner.item_id]
    return results


@pytest.mark.parametrize("own_ads_set_prices", [False, True])
@pytest.mark.parametrize("alpha", [0, 0.4])
@pytest.mark.parametrize("seed", range(2))
def test_slots_prices_and_rivals_are_those_of_the_reference(seed, alpha, own_ads_set_prices):
    pages = generate_pages(seed)
    winners = rank_pages(pages, alpha, own_ads_set_prices=own_ads_set_prices).query("won").fillna({"rival_item_id": ""})
    results = {row.Index: (row.slot, row.price, row.rival_item_id) for row in winners.itertuples()}
    assert results == run_reference_auctions(pages, alpha, own_ads_set_prices)


@pytest.mark.parametrize("explore", [0, 0.3])
@pytest.mark.parametrize("alpha", [0, 0.4, 0.95])
@pytest.mark.parametrize("seed", range(3))
def test_a_higher_bid_gets_no_worse_slot_and_no_price_exceeds_its_bid(seed, alpha, explore):
    pages = generate_pages(seed)
    ranked = rank_pages(pages, alpha, explore=explore)
    winners = ranked.query("won")
    assert (winners.reserve <= winners.price).all() and (winners.price <= winners.bid).all()
    assert not winners.duplicated(["request_id", "item_id"]).any()
    assert (winners.outcome == "explored").any() == bool(explore)
    sample = sample_one_per_page(winners, seed)
    raised = rank_pages(replace_bids(pages, 2 * sample.bid + 0.25), alpha, explore=explore).loc[sample.index]
    assert (raised.slot <= sample.slot).all() and (raised.slot < sample.slot).any()


@pytest.mark.parametrize("explore", [0, 0.3])
@pytest.mark.parametrize("alpha", [0, 0.4])
@pytest.mark.parametrize("seed", range(2))
def test_the_winning_bid_is_the_threshold_of_a_win(seed, alpha, explore):
    pages = generate_pages(seed)
    losers = rank_pages(pages, alpha, explore=explore).query("not won")
    if explore:  # any other loser would change the draws by competing
        losers = losers.query("outcome == 'outscored'")
    sample = sample_one_per_page(losers.dropna(subset="winning_bid"), seed)
    assert len(sample) > 30

    def mark_wins(bids):
        return rank_pages(replace_bids(pages, bids), alpha, explore=explore).won[bids.index]

    assert mark_wins(sample.winning_bid + 1e-6).all()
    assert not mark_wins(sample.query("winning_bid > 0").winning_bid - 1e-6).any()
    if not explore:
        assert not mark_wins(sample_one_per_page(losers[losers.winning_bid.isna()], seed).bid + 1e6).any()


@pytest.mark.parametrize("seed", range(2))
def test_the_plain_and_shadow_results_are_those_of_the_auctions_that_did_not_run(seed):
    pages = generate_pages(seed)
    plain = rank_pages(pages, 0.4, mode="off")[RESULT_COLUMNS]
    shadow = rank_pages(pages, 0.4, mode="shadow")

    def select_results(ranked, prefix):
        return ranked[[prefix + name for name in RESULT_COLUMNS]].set_axis(RESULT_COLUMNS, axis=1)

    for results in (
        select_results(rank_pages(pages, 0), ""),
        select_results(rank_pages(pages, 0, explore=0.3), "plain_"),
        select_results(rank_pages(pages, 0.4, explore=0.3), "plain_"),
        select_results(shadow, ""),
    ):
        pd.testing.assert_frame_equal(results, plain)
    pd.testing.assert_frame_equal(select_results(shadow, "shadow_"), rank_pages(pages, 0.4)[RESULT_COLUMNS])


def test_a_repeated_item_is_explored_as_often_as_any_other():
    pages = pd.DataFrame({"request_id": np.arange(4000).repeat(3), "item_id": ["a", "a", "b"] * 4000})
    pages = pages.assign(user_id="u", bid=[1.0, 2.0, 3.0] * 4000, ecvr=0.5, context_q=0.0)
    ranked = rank_pages(pages, 0, slots=1, explore=1)
    assert ranked.propensity[:3].tolist() == [0, 0.5, 0.5] and ranked.outcome[0] == "repeated_item"
    assert ranked.won.to_numpy().reshape(-1, 3).mean(0) == pytest.approx([0, 0.5, 0.5], abs=0.03)
