"""Which parts of Q have evidence, and the conclusion in plain words."""

from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.evaluation.evidence import HeldOutEffects, Slope
from ltv_tasks.evaluation.lift import REGRESSION_ESTIMATE, LiftEvaluation


class Evidence(StoredModel):
    """The tests of a model's two parts on held-out users. A slope is None where it could not be measured.

    Attributes:
        immediate: The slope of a page's reward on its q_immediate.
        future: The slope of the later rewards on the advantage.
        placebo: The slope of the earlier rewards on the advantage.
    """

    immediate: Slope | None = Field(None, alias="immediate")
    future: Slope | None = Field(None, alias="future")
    placebo: Slope | None = Field(None, alias="placebo")

    @classmethod
    def from_effects(cls, effects: HeldOutEffects | None, placebo: Slope | None) -> Evidence:
        """Measure the slopes of `effects`, if there are any, beside `placebo`."""
        if effects is None:
            return cls(placebo=placebo)
        return cls(
            immediate=effects.measure_slope(effects.reward, effects.reward.compute_joint_change(0)),
            future=effects.measure_slope(effects.future, effects.future.compute_joint_change(1)),
            placebo=placebo,
        )

    @property
    def fails_placebo(self) -> bool:
        """Whether the advantage predicts what an item's viewers did before they saw it."""
        return self.placebo is not None and abs(self.placebo.value) > self.placebo.placebo_limit

    @property
    def supports_immediate(self) -> bool:
        """Whether pages with a higher q_immediate had higher rewards."""
        return self.immediate is not None and self.immediate.is_positive

    @property
    def supports_future(self) -> bool:
        """Whether pages with a higher advantage had higher later rewards, and not higher earlier ones."""
        return self.future is not None and self.future.is_positive and not self.fails_placebo


def describe_finding(evidence: Evidence, evaluation: LiftEvaluation, alpha: float, is_causal: bool) -> str:
    """Say whether the logs show a gain, and which part of Q is left out, for the terminal and the pages."""
    estimate = evaluation.find_estimate(REGRESSION_ESTIMATE)
    if alpha == 0:
        sentences = ["The logs cannot show a gain. α is 0, so the ranker runs the plain auction."]
    elif estimate is None:
        sentences = [f"The logs cannot show a gain. {evaluation.unavailable[REGRESSION_ESTIMATE]}"]
    else:
        interval = f"{estimate.lift:+.1%} ({estimate.low:+.1%} to {estimate.high:+.1%})"
        opening = "Held-out users show a gain" if estimate.low > 0 else "The logs cannot show a gain"
        sentences = [f"{opening}: the lift is {interval}."]
    if not is_causal:
        sentences.append("This method does not separate an item's effect from its audience.")
    elif evidence.fails_placebo:
        sentences.append("The items' long-term effects cannot be told from their audiences, so they get no weight.")
    elif not evidence.supports_future:
        sentences.append("Held-out users show no long-term effect of the items, so it gets no weight.")
    elif not evidence.supports_immediate and alpha < 1:
        sentences.append("Held-out users show no immediate effect of the items, so it gets no weight.")
    return " ".join(sentences)
