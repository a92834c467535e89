"""The location, the format and the column names of the user's files."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ltv_ranker.request_values import normalize_id
from ltv_ranker.schemas import FEATURE_PREFIXES, TABLES, TableSchema
from ltv_ranker.settings.section import SettingsSection, TimeZoneName
from ltv_ranker.settings.sources import SourceSettings


class TableSettings(SourceSettings):
    """The location, the format and the column names of the files of one input table."""

    columns: dict[str, str] = Field(
        {}, description="Maps the pipeline's column names to those of your files.", examples=[{"item_id": "video_id"}]
    )
    expressions: dict[str, str] = Field(
        {},
        description="Computes columns from those of your files, each by a DuckDB expression.",
        examples=[{"bid": "bid_micros / 1e6"}],
    )
    where: str | None = Field(
        None, description="A DuckDB condition that selects the rows to load.", examples=["event_type = 'impression'"]
    )
    header: list[str] = Field(
        [],
        description="The column names of CSV files without a header.",
        examples=[["user_id", "item_id", "timestamp"]],
    )
    anonymous_ids: list[str] = Field(
        [],
        description="impressions: placeholder values of user_id, which are read as no user in every table.",
        examples=[["0", "guest"]],
    )
    features: list[str] = Field(
        [],
        description="impressions: features besides user_* and context_*. items, users: only these, instead of all.",
        examples=[["surface"]],
    )
    categories: list[str] = Field([], description="Numeric features to treat as categories.", examples=[["surface"]])
    ignore: list[str] = Field([], description="Columns to skip.", examples=[["user_email"]])
    clock_zone: TimeZoneName = Field("UTC", description="The time zone of timestamps without a UTC offset.")
    day_first: bool | None = Field(None, description="Whether 01/02/2025 is the first of February.", examples=[True])
    time_format: str | None = Field(
        None, description="A strptime pattern, for timestamps in a non-standard format.", examples=["%Y%m%d%H%M%S"]
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal separator, for files in which it is ambiguous.", examples=[","]
    )
    encoding: str = Field("utf-8", description="The encoding of text files, such as cp1252 or utf-16.")
    repeated_rows: Literal["auto", "last_file", "with_outcome", "sum"] = Field(
        "auto",
        description="Which of several rows with one key counts: auto (the latest updated_at), last_file (by name), "
        "with_outcome (impressions: the clicked or converted one) or sum (counts: all).",
    )
    snapshots: bool | None = Field(
        None,
        description="items, users: whether each date lists the whole table, so that an absent row has ended. "
        "Detected for items if unset.",
        examples=[True],
    )
    suites: list[str] = Field(
        [],
        description="JSON files of Great Expectations suites, relative to the workspace, that the rows must pass.",
        examples=[["suites/impressions.json"]],
    )

    @field_validator("anonymous_ids", mode="before")
    @classmethod
    def _normalize_anonymous_ids(cls, ids: object) -> object:
        if not isinstance(ids, list):
            return ids
        return [normalize_id(value) if type(value) in (str, int, float) else value for value in ids]

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding, such as cp1252") from None
        return encoding


class TablesSettings(SettingsSection):
    """The input tables. A setting that is shown for one table works for the others too, unless it names its tables."""

    impressions: TableSettings = TableSettings()
    conversions: TableSettings = TableSettings()
    clicks: TableSettings = TableSettings()
    candidates: TableSettings = TableSettings()
    items: TableSettings = TableSettings()
    users: TableSettings = TableSettings()
    counts: TableSettings = TableSettings()

    @model_validator(mode="after")
    def _validate_tables(self) -> Self:
        for name, schema in TABLES.items():
            _validate_table_specific_keys(name, getattr(self, name))
            _validate_column_names(schema, getattr(self, name))
        return self


def _validate_table_specific_keys(table: str, settings: TableSettings) -> None:
    for setting, is_set, allowed_tables in (
        ("anonymous_ids", settings.anonymous_ids, ["impressions"]),
        ("snapshots", settings.snapshots is not None, ["items", "users"]),
        ('repeated_rows = "with_outcome"', settings.repeated_rows == "with_outcome", ["impressions"]),
        ('repeated_rows = "sum"', settings.repeated_rows == "sum", ["counts"]),
    ):
        if is_set and table not in allowed_tables:
            raise ValueError(f"{setting} is a setting of {' and '.join(allowed_tables)}, and not of {table}")


def _validate_column_names(schema: TableSchema, settings: TableSettings) -> None:
    if schema.features == "none" and (settings.features or settings.categories):
        raise ValueError(f"{schema.name} has no features")
    listed_names = {*settings.features, *settings.categories}
    reserved_names = listed_names.intersection(schema.columns).difference(schema.added_columns)
    if schema.features == "prefixed" and reserved_names:
        raise ValueError(f"{min(reserved_names)} is one of the pipeline's own columns, and cannot be a feature")
    if repeated_names := settings.columns.keys() & settings.expressions.keys():
        raise ValueError(f"{schema.name} has {min(repeated_names)!r} in both `columns` and `expressions`")
    for setting, columns, meaning in (
        ("columns", settings.columns, "the name in your files"),
        ("expressions", settings.expressions.keys() - listed_names, "a DuckDB expression"),
    ):
        for column in columns:
            is_prefixed = schema.features == "prefixed" and column.startswith(FEATURE_PREFIXES)
            if column not in schema.columns and schema.features != "all" and not is_prefixed:
                raise ValueError(
                    f"{schema.name} has no column {column!r}. Each key of `{setting}` is one of "
                    f"{', '.join(schema.columns)}, and its value is {meaning}"
                )
