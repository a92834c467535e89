"""The settings of ltv.toml that ranking depends on."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from ltv_ranker.auction.billing import Billing
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.experiment import ExperimentSettings
from ltv_ranker.settings.ranking import RankingSettings
from ltv_ranker.settings.section import SettingsSection, TimeZoneName
from ltv_ranker.settings.serving import ServingSettings
from ltv_ranker.settings.storage import StorageSettings
from ltv_ranker.settings.tables import TablesSettings

SETTINGS_FILE = "ltv.toml"
# The ranker skips these top-level keys by name, so that a misspelt [ranking] is an error and not a default.
PIPELINE_KEYS = frozenset(
    {
        "horizon_days",
        "attribution_days",
        "credit_unattributed_orders",
        "max_unattributed_share",
        "history_lag_days",
        "reward",
        "engine",
        "checks",
        "value",
        "bandit",
        "text",
        "operations",
        "spark",
        "mlflow",
    }
)


def read_settings_document(path: Path) -> dict[str, Any]:
    """Parse the file at `path`, which is empty if it does not exist. Raise InvalidInputError if it is not TOML."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"{path} is not TOML in UTF-8: {error}") from None


def require_settings_file(path: Path) -> None:
    """Raise InvalidInputError if the file at `path` is missing, or has neither a key nor a section."""
    if not read_settings_document(path):
        raise InvalidInputError(
            f"{path} is missing or empty. Restore it. To use the defaults, leave only the line [ranking] in it."
        )


class RankerSettings(SettingsSection):
    """The sections that a serving host reads. The pipeline's settings extend them."""

    timezone: TimeZoneName = Field(
        "UTC", description="The time zone that defines calendar days, such as Europe/Berlin."
    )
    billing: Billing = Field(
        "conversion", description='What a bid and a price are for: "conversion", "click" or "impression".'
    )
    tables: TablesSettings = TablesSettings()
    ranking: RankingSettings = RankingSettings()
    experiment: ExperimentSettings = ExperimentSettings()
    serving: ServingSettings = ServingSettings()
    storage: StorageSettings = StorageSettings()

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read the TOML file at `path`, or return the defaults if there is none.

        Raises:
            InvalidInputError: If it is not TOML, or has an unknown key or an invalid value.
        """
        try:
            return cls.model_validate(read_settings_document(path))
        except ValidationError as error:
            lines = [f"{path} has settings that cannot be used:"]
            for detail in error.errors():
                key = ".".join(map(str, detail["loc"]))
                message = "there is no such setting" if detail["type"] == "extra_forbidden" else detail["msg"]
                lines.append(f"  {key}: {message}")
            raise InvalidInputError("\n".join(lines)) from None

    @model_validator(mode="before")
    @classmethod
    def _skip_pipeline_keys(cls, document: dict[str, Any]) -> dict[str, Any]:
        skipped_keys = PIPELINE_KEYS - cls.model_fields.keys()
        return {key: value for key, value in document.items() if key not in skipped_keys}
