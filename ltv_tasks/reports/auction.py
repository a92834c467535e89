"""The explanation of one logged auction in sentences, for `ltv explain-auction` and for its page."""

from dataclasses import dataclass

import numpy as np

from ltv_ranker.server.decision_search import LoggedAuction
from ltv_ranker.server.messages import CandidateExplanation
from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.viewer import Viewer

SIGNIFICANT_DIGITS = 5
EXCLUSION_REASONS = {
    "ineligible": "It did not compete, because the request marked it as not eligible. No bid would have won.",
    "not_recalled": "It did not compete, because recall did not draw it. A higher bid does not change that.",
}
# The label of each figure of a candidate, by field.
FIGURE_LABELS = {
    "bidder_id": "Bidder",
    "bid": "Bid",
    "plain_score": "Base score",
    "q_immediate": "q_immediate",
    "q_future": "q_future",
    "score": "Score",
    "slot": "Slot",
    "price": "Price",
    "plain_slot": "Plain slot",
    "plain_price": "Plain price",
}

type CandidatesById = dict[str, CandidateExplanation]


@dataclass(frozen=True)
class CandidateReport:
    """The `figures` of the candidate `item_id` by label, with "" for none, and the `sentences` that explain them."""

    item_id: str
    figures: dict[str, str]
    sentences: list[str]


def format_auction(auction: LoggedAuction) -> str:
    """Return the explanation of `auction` as text for a terminal."""
    lines = [_summarize_auction(auction)]
    for report in _report_candidates(auction):
        figures = "; ".join(f"{label} {value}" for label, value in report.figures.items() if value)
        lines += ["", repr(report.item_id), *(f"  {line}" for line in (figures, *report.sentences))]
    # Ids come from requests, so their control characters must not reach the terminal.
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


def render_auction_page(viewer: Viewer, request_id: str, auction: LoggedAuction | None, error_message: str = "") -> str:
    """Return the HTML page with a search form for `request_id`, and either its `auction` or an `error_message`."""
    return render_template(
        "auction.html",
        viewer=viewer,
        request_id=request_id,
        error_message=error_message,
        summary=_summarize_auction(auction) if auction else "",
        reports=_report_candidates(auction) if auction else [],
    )


def _summarize_auction(auction: LoggedAuction) -> str:
    first = auction.candidates[0]
    sentences = [f"Request {auction.request_id} was decided at {auction.timestamp:%Y-%m-%d %H:%M:%S} UTC."]
    if first.alpha:
        sentences.append(f"Value model {auction.model_version} ranked it with {_format_weights(first)}.")
    else:
        sentences.append("Q had no weight in its scores.")
    if first.shadow_alpha is not None:
        weights = _format_weights(_select_shadow_result(first))
        sentences.append(f"Value model {auction.model_version} ran in shadow mode, with {weights}.")
    if auction.experiment_group:
        sentences.append(f"The user was in the {auction.experiment_group} group.")
    for candidate in auction.candidates:
        if candidate.outcome == "explored":
            sentences.append(f"Exploration drew the winner of slot {candidate.slot} at random.")
    return " ".join(sentences)


def _report_candidates(auction: LoggedAuction) -> list[CandidateReport]:
    """Report the winners of `auction` by slot, and then its losers by score."""
    actual = {candidate.item_id: candidate for candidate in auction.candidates}
    shadow = {item_id: _select_shadow_result(candidate) for item_id, candidate in actual.items()}
    reports = []
    for candidate in sorted(auction.candidates, key=lambda candidate: (candidate.slot or np.inf, -candidate.score)):
        figures = {label: _format_value(getattr(candidate, name)) for name, label in FIGURE_LABELS.items()}
        if candidate.outcome in EXCLUSION_REASONS:
            sentences = [EXCLUSION_REASONS[candidate.outcome]]
        else:
            sentences = [_describe_result(candidate, actual), *_compare_with_plain(candidate)]
            if candidate.shadow_alpha is not None:
                sentences.append(
                    f"In the shadow auction, with Q: {_describe_result(shadow[candidate.item_id], shadow)}"
                )
        reports.append(CandidateReport(candidate.item_id, figures, sentences))
    return reports


def _select_shadow_result(candidate: CandidateExplanation) -> CandidateExplanation:
    """Return `candidate` with the value of each field shadow_* in the field that has no prefix."""
    shadow_values = {name.removeprefix("shadow_"): value for name, value in candidate if name.startswith("shadow_")}
    return candidate.model_copy(update=shadow_values)


def _describe_result(candidate: CandidateExplanation, candidates: CandidatesById) -> str:
    rival = candidates[candidate.rival_item_id] if candidate.rival_item_id else None
    sentences = _describe_win(candidate, rival) if candidate.slot else _describe_loss(candidate, rival)
    bid = candidate.price if candidate.slot else candidate.winning_bid
    if rival and bid is not None and bid > candidate.reserve:
        sentences += _describe_q_effect(candidate, rival, bid)
    return " ".join(sentences)


def _describe_win(candidate: CandidateExplanation, rival: CandidateExplanation | None) -> list[str]:
    is_explored = candidate.outcome == "explored"
    sentences = [f"It won slot {candidate.slot}{' in a random draw' if is_explored else ''}."]
    price = _format_value(candidate.price)
    if rival:
        sentences.append(f"It pays {price}, the bid at which its score equals that of {rival.item_id!r}.")
    elif price:
        reason = "" if is_explored else ", since no rival that may set its price requires a higher bid"
        sentences.append(f"It pays the reserve, {price}{reason}.")
    return sentences


def _describe_loss(candidate: CandidateExplanation, rival: CandidateExplanation | None) -> list[str]:
    if candidate.outcome == "below_reserve":
        reason = f"its bid is below the reserve of {_format_value(candidate.reserve)}"
    elif not rival:
        reason = "every slot was drawn at random"
    elif candidate.score == rival.score:
        reason = f"{rival.item_id!r}, in slot {rival.slot}, has the same score and came earlier in the request"
    else:
        scores = f"{_format_value(rival.score)} against its {_format_value(candidate.score)}"
        reason = f"{rival.item_id!r}, in slot {rival.slot}, scored {scores}"
    sentences = [f"It lost, because {reason}."]
    if candidate.winning_bid is not None:
        sentences.append(f"A bid above {_format_value(candidate.winning_bid)} would have won.")
    elif candidate.bid is not None:
        sentences.append("Its rate is 0, so no bid would have won." if rival else "No bid would have been sure to win.")
    return sentences


def _describe_q_effect(candidate: CandidateExplanation, rival: CandidateExplanation, bid: float) -> list[str]:
    """Describe how Q moved `bid`, at which `candidate` ties with `rival`, from the bid that ties their base scores."""
    if not (candidate.alpha and candidate.bid and candidate.plain_score) or rival.plain_score is None:
        return []
    q_difference = _compute_weighted_q(candidate) - _compute_weighted_q(rival)
    if not q_difference:
        return []
    bid_without_q = rival.plain_score / (candidate.plain_score / candidate.bid)
    comparison, effect = ("above", "lowers") if q_difference > 0 else ("below", "raises")
    return [
        f"Its weighted Q is {_format_value(abs(q_difference))} {comparison} that of {rival.item_id!r}, which {effect} "
        f"that bid from {_format_value(bid_without_q)} to {_format_value(bid)}."
    ]


def _compare_with_plain(candidate: CandidateExplanation) -> list[str]:
    is_unchanged = (candidate.slot, candidate.price) == (candidate.plain_slot, candidate.plain_price)
    if is_unchanged or candidate.plain_score is None:
        return []
    if not candidate.plain_slot:
        return ["In the plain auction it would have lost."]
    payment = ""
    if candidate.plain_price is not None:
        setter = repr(candidate.plain_rival_item_id) if candidate.plain_rival_item_id else "the reserve"
        payment = f" and paid {_format_value(candidate.plain_price)}, set by {setter}"
    return [f"In the plain auction it would have won slot {candidate.plain_slot}{payment}."]


def _compute_weighted_q(candidate: CandidateExplanation) -> float:
    return candidate.beta * (candidate.q_immediate or 0) + (candidate.q_future or 0)


def _format_weights(candidate: CandidateExplanation) -> str:
    return f"α = {_format_value(candidate.alpha)} and β = {_format_value(candidate.beta)}"


def _format_value(value: str | float | None) -> str:
    """Return a float `value` with `SIGNIFICANT_DIGITS` but all digits of its whole part, and None as ""."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    digit_count = max(SIGNIFICANT_DIGITS, len(f"{value:.0f}"))
    return np.format_float_positional(value, digit_count, fractional=False, trim="-")
