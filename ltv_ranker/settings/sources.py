"""Where the rows of an input table are read from."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from ltv_ranker.settings.section import SettingsSection
from ltv_ranker.settings.storage import StorageLocation


class SourceSettings(SettingsSection):
    """The location of the rows of one input table. No key changes how a row is parsed."""

    path: StorageLocation | list[StorageLocation] | None = Field(
        None,
        description=(
            "A directory, a file, a Delta or Iceberg table, a pattern with * or a list of them; "
            "landing/<table>/ by default."
        ),
        examples=["/exports/*.parquet"],
    )
    success_marker: bool = Field(False, description="A day waits for a _SUCCESS file beside each of its files.")
    iceberg_table: str | None = Field(
        None,
        pattern=r"^[^.]+\.[^.]+\..+",
        description="Instead of `path`: catalog.namespace.table, in a catalog that PyIceberg is configured with.",
        examples=["lake.ads.impressions"],
    )
    query: str | None = Field(
        None,
        min_length=1,
        description="Instead of `path`: a SELECT statement, in the dialect of `connection`.",
        examples=["select * from ads.impressions"],
    )
    connection: SecretStr | None = Field(
        None,
        description="The database of `query`: the id of an Airflow connection, or a SQLAlchemy URL.",
        examples=["postgresql://ltv@warehouse/shop"],
    )
    day_column: str | None = Field(
        None,
        description="The date or time column of `query` by which it is read a day at a time, if not the timestamp.",
        examples=["event_date"],
    )
    row_hash: str | None = Field(
        None,
        description="An integer SQL expression that changes with a row of `query`. Only Postgres has a default.",
        examples=["hash(*)"],
    )

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        locations = [key for key in ("path", "iceberg_table", "query") if getattr(self, key) is not None]
        if len(locations) > 1:
            raise ValueError(f"set only one of {' and '.join(locations)}")
        if self.query and not self.connection:
            raise ValueError("`query` needs a `connection`")
        for key in ("connection", "day_column", "row_hash"):
            if getattr(self, key) and not self.query:
                raise ValueError(f"`{key}` needs a `query`")
        return self
