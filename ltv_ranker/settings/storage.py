"""S3-compatible storage."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from ltv_ranker.settings.section import SettingsSection


def validate_location(location: str) -> str:
    """Return `location`, a path or an s3:// URL, and raise ValueError for any other URL."""
    if "://" in location and not re.match(r"s3://[\w.-]+(/|$)", location):
        raise ValueError("a URL must have the form s3://bucket/prefix. Credentials belong in the environment")
    return location


StorageLocation = Annotated[str, AfterValidator(validate_location)]


class StorageSettings(SettingsSection):
    """S3-compatible storage. A table's `path` can be an s3:// URL too."""

    artifacts: Annotated[str, Field(pattern="^s3://"), AfterValidator(validate_location)] | None = Field(
        None, description="The URL of the versions and champions; artifacts/ by default.", examples=["s3://bucket/ltv"]
    )
    connection: str | None = Field(
        None, description="The Airflow connection whose keys the DAGs use, if not the environment's.", examples=["s3"]
    )
