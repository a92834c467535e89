"""The base class and the shared types of the sections of ltv.toml."""

from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, ConfigDict


def _validate_time_zone(zone: str) -> str:
    try:
        ZoneInfo(zone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(f"{zone!r} is not an IANA time zone, such as Europe/Berlin") from None
    return zone


TimeZoneName = Annotated[str, AfterValidator(_validate_time_zone)]


class SettingsSection(BaseModel):
    """An immutable section of ltv.toml, in which an unknown key is an error.

    `ltv init` writes the docstring of each subclass and the description of each field into ltv.toml as comments.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
