"""The stored format of standing.json, which names the champion of one artifact kind and keeps its history."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.stored_model import StoredModel

STATE_FILE = "standing.json"

RegistryAction = Literal["promoted", "blocked", "kept back", "rejected", "rolled back", "released"]


class DamagedStateError(InvalidInputError):
    """The stored state of the artifacts of `kind` cannot be parsed."""

    def __init__(self, kind: str) -> None:
        super().__init__(
            f"{STATE_FILE} of the {kind} artifacts is damaged. Run `ltv repair {kind}` on the pipeline's workspace."
        )


class RegistryEvent(StoredModel):
    """One entry of the history: what happened to which version, when, by whom and why.

    Attributes:
        request_id: The idempotency key of the request that caused it, if that had one.
    """

    occurred_at: datetime = Field(alias="at")
    action: RegistryAction = Field(alias="action")
    version: str = Field(alias="version")
    author: str = Field(alias="who")
    reason: str = Field(alias="why")
    request_id: str | None = Field(None, alias="request", exclude_if=lambda value: value is None)


class RegistryState(StoredModel):
    """The champion, the hold and the history. All stored keys are required, so a missing key is an error.

    Attributes:
        champion_stack: The champions so far, oldest first, without those that were rolled back.
        is_held: Whether a rollback keeps new versions from being promoted, until a person releases the hold.
        history: The events, oldest first.
        etag: The ETag of the S3 object that the state was read from, for a conditional write. It is not stored.
    """

    champion_stack: list[str] = Field(alias="line")
    is_held: bool = Field(alias="held")
    history: list[RegistryEvent] = Field(alias="history")
    etag: str | None = Field(None, alias="etag", exclude=True)

    @property
    def champion(self) -> str | None:
        """The version that ranks, if any was promoted."""
        return self.champion_stack[-1] if self.champion_stack else None

    @property
    def rollback_target(self) -> str | None:
        """The version that a rollback restores by default."""
        return self.champion_stack[-2] if len(self.champion_stack) > 1 else None

    def find_event(self, action: RegistryAction, version: str) -> RegistryEvent | None:
        """Return the latest event with `action` for `version`, if any."""
        return next((event for event in self.history[::-1] if (event.action, event.version) == (action, version)), None)

    def has_event(self, action: RegistryAction, version: str) -> bool:
        """Return whether the history has `action` for `version`."""
        return self.find_event(action, version) is not None

    def find_request(self, request_id: str | None) -> RegistryEvent | None:
        """Return the event that the request `request_id` caused, or None if there is none or `request_id` is None."""
        return next((event for event in self.history if request_id and event.request_id == request_id), None)
