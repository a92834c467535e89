"""The pipeline's errors that a retry cannot fix."""

from ltv_ranker.errors import InvalidInputError


class CheckFailedError(InvalidInputError):
    """A check or a gate failed. A retry changes nothing until the data or the settings do."""


class InsufficientDataError(InvalidInputError):
    """The logs have too few days, users or conversions to train on."""
