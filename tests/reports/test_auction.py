"""The sentences that explain the auction that docs/ranking.md calculates by hand."""

from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from support.pages import ADMINISTRATOR, extract_text

from ltv_ranker import Ranker
from ltv_ranker.artifacts.value_format import RankingWeights
from ltv_ranker.server.decision_search import LoggedAuction
from ltv_ranker.server.messages import CandidateExplanation
from ltv_ranker.settings import RankerSettings
from ltv_tasks.reports.auction import format_auction, render_auction_page

MODEL = SimpleNamespace(
    version="v000001",
    weights=RankingWeights(alpha=0.2),
    bidders=None,
    compute_q=lambda requests: np.array([[0.5, 0.34], [0.1, 0.1]]),
)


def decide_auction(ranking=None, **columns):
    defaults = {"item_id": ["A", "B"], "bid": [1, 1.2], "ecvr": [0.1, 0.1], "reserve": [0, 0]}
    table = pa.table({"request_id": ["r", "r"], "user_id": ["u", "u"]} | defaults | columns)
    rows = Ranker(RankerSettings(ranking=ranking or {}), MODEL, None, seed=0).rank(table, explain=True).to_pylist()
    candidates = list(map(CandidateExplanation.model_validate, rows))
    return LoggedAuction("r", datetime(2025, 1, 1, tzinfo=UTC), MODEL.version, None, candidates)


def test_the_text_is_that_of_the_manual():
    summary, candidates = format_auction(decide_auction()).split("\n\n", 1)
    assert summary.endswith("2025-01-01 00:00:00 UTC. Value model v000001 ranked it with α = 0.2 and β = 1.")
    assert f"```text\n{candidates}\n```" in (Path(__file__).parents[2] / "docs" / "ranking.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"ranking": {"mode": "shadow"}}, "In the shadow auction, with Q: It won slot 1. It pays 0.8,"),
        ({"ranking": {"mode": "shadow"}}, "'B', in slot 1, scored 0.12 against its 0.1. A bid above 1.2 would have"),
        ({"ranking": {"explore": 1}}, "in a random draw. It pays the reserve, 0."),
        ({"ranking": {"explore": 1}}, "because every slot was drawn at random. No bid would have been sure to win."),
        ({"ranking": {"mode": "off"}, "bid": [1, 1]}, "has the same score and came earlier"),
        ({"reserve": [1.1, 1.1]}, "below the reserve of 1.1. A bid above 1.1 would have won."),
        ({"bidder_id": ["shop", "shop"]}, "It pays the reserve, 0, since no rival"),
        ({"eligible": [True, False]}, "marked it as not eligible"),
        ({"ecvr": [0.1, 0]}, "Its rate is 0, so no bid would have won."),
        ({"bid": [1_234_567, 1_234_568]}, "Bid 1234568;"),
        ({"bid": [None, None]}, "scored 0.5 against its 0.34."),
    ],
)
def test_each_cause_is_named(arguments, expected):
    assert expected in format_auction(decide_auction(**arguments))


def test_ids_stay_text_in_a_terminal_and_on_the_page():
    auction = decide_auction(item_id=["<b>A</b>", "B"], bidder_id=["\x1b[2J", "<i>"])
    assert "\x1b" not in format_auction(auction)
    page = render_auction_page(ADMINISTRATOR, '"><i>', auction)
    assert "<i>" not in page and "It lost, because '<b>A</b>', in slot 1" in extract_text(page)
