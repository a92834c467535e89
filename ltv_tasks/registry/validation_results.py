"""The stored format of checks, and of the validation result of one subject: a day, a build or an artifact."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.workspace import Workspace


class Check(StoredModel):
    """One measurement and the range in which it must lie.

    Attributes:
        description: What is measured, as a phrase for the user.
        observed: The measured value. None means that it could not be measured, which fails the check.
        low: The inclusive lower limit, if any.
        high: The inclusive upper limit, if any.
        expected_text: What is expected, in words, if the limits do not say it.
        seen_text: What was seen, in words, if `observed` does not say it.
        advice: What the user should do if the check fails.
        sample: Example rows that show the failure.
        passed: The outcome, which the suite sets.
    """

    name: str = Field(alias="name")
    description: str = Field(alias="measures")
    observed: float | None = Field(alias="observed")
    low: float | None = Field(None, alias="low")
    high: float | None = Field(None, alias="high")
    expected_text: str = Field("", alias="expected_text", exclude_if=lambda text: not text)
    seen_text: str = Field("", alias="seen_text", exclude_if=lambda text: not text)
    advice: str = Field(alias="advice")
    sample: list[dict[str, Any]] = Field([], alias="sample")
    passed: bool = Field(False, alias="passed")

    @property
    def is_out_of_range(self) -> bool:
        """Whether the suite will fail the check."""
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return self.observed is None or not low <= self.observed <= high

    @property
    def expected(self) -> str:
        """The valid range as text, such as "at most 5"."""
        if self.expected_text:
            return self.expected_text
        if self.low is None:
            return f"at most {_format_number(self.high)}"
        if self.high is None:
            return f"at least {_format_number(self.low)}"
        if self.low == self.high:
            return _format_number(self.low)
        return f"{_format_number(self.low)} to {_format_number(self.high)}"

    @property
    def seen(self) -> str:
        """The observed value as text."""
        return self.seen_text or _format_number(self.observed)

    def __str__(self) -> str:
        return f"{self.name}: {self.description}: expected {self.expected}, saw {self.seen}. {self.advice}"


class ValidationResult(StoredModel):
    """The outcome of the `checks` of one `suite` for one `subject`.

    Attributes:
        input_fingerprint: The fingerprint of the measurements.
        suite_result: The result as Great Expectations serializes it.
    """

    suite: str = Field(alias="suite")
    subject: str = Field(alias="subject")
    validated_at: datetime = Field(alias="at")
    input_fingerprint: str = Field(alias="inputs")
    checks: list[Check] = Field(alias="checks")
    suite_result: dict[str, Any] = Field(alias="result")

    @property
    def failures(self) -> list[Check]:
        """The checks that failed."""
        return [check for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        """Whether there is at least one check, and none failed."""
        return bool(self.checks) and not self.failures

    def __str__(self) -> str:
        outcome = "passed" if self.passed else "is blocked:"
        title = f"{self.suite.replace('_', ' ')} {self.subject} {outcome}"
        return "\n".join([title, *(f"  {check}" for check in self.failures)])


def get_result_path(workspace: Workspace, suite: str, subject: str) -> Path:
    """Return the path in `workspace` of the result of `suite` for `subject`."""
    return workspace.reports_directory / "checks" / suite / f"{subject}.json"


def read_validation_result(workspace: Workspace, suite: str, subject: str) -> ValidationResult | None:
    """Read the result of `suite` for `subject` in `workspace`, or return None if there is none."""
    path = get_result_path(workspace, suite, subject)
    return ValidationResult.model_validate_json(path.read_bytes()) if path.exists() else None


def _format_number(value: float | None) -> str:
    if value is None:
        return "no value"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
