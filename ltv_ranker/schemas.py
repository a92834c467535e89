"""The schemas of the input tables: their columns, and the type of each."""

from dataclasses import dataclass, field
from typing import Literal

FeatureKind = Literal["number", "category", "embedding"]
NumericType = Literal["amount", "signed_amount", "rate", "score", "count", "slot"]
ColumnType = Literal["id", "text", "time", "date", "flag"] | NumericType | FeatureKind

FEATURE_PREFIXES = ("user_", "context_")
GENERATED_ID_PREFIX = "~row-"  # of the id given to an impression that was landed without one
# Marks the files of the server's decision log, to which a table's `where` and `expressions` do not apply.
DECISION_LOG_COLUMN = "is_decision_log"


@dataclass(frozen=True)
class TableSchema:
    """The schema of the input table `name`.

    Attributes:
        required: The type of each column that every file must have.
        optional: The type of each column that a file may have.
        nullable: The required or alternative columns that may be null. A row without a user_id is anonymous.
        alternatives: Groups of optional columns. Every row must have all the columns of at least one group.
        derived: The type of each column that the parser computes, and never reads from a file.
        added_columns: The columns that release 0.1 did not load. Files and settings from that time keep
            their generated ids, their decisions and their features.
        features: Which other columns are features: none, those that start with `FEATURE_PREFIXES`, or all.
        key: The unique key. Rows that agree on these columns and differ in others are in conflict.
        is_daily: Whether the table is partitioned by day.
    """

    name: str
    required: dict[str, ColumnType]
    optional: dict[str, ColumnType] = field(default_factory=dict)
    nullable: tuple[str, ...] = ()
    alternatives: tuple[tuple[str, ...], ...] = ()
    derived: dict[str, ColumnType] = field(default_factory=dict)
    added_columns: tuple[str, ...] = ()
    features: Literal["none", "prefixed", "all"] = "none"
    key: tuple[str, ...] = ()
    is_daily: bool = False

    @property
    def columns(self) -> dict[str, ColumnType]:
        """The type of each required and optional column, in that order."""
        return self.required | self.optional


IMPRESSIONS = TableSchema(
    "impressions",
    {"user_id": "id", "item_id": "id", "timestamp": "time"},
    {
        "impression_id": "id",
        "converted": "flag",
        "clicked": "flag",
        "bid": "amount",
        "ecvr": "rate",
        "base_score": "score",
        "price": "amount",
        "propensity": "rate",
        "experiment_group": "category",
        "model_version": "category",
        "request_id": "id",
        "slot": "slot",
        "ectr": "rate",
        "is_plain_auction": "flag",
        "updated_at": "date",
    },
    nullable=("user_id",),
    added_columns=("request_id", "slot", "ectr", "is_plain_auction", "updated_at"),
    features="prefixed",
    key=("impression_id",),
    is_daily=True,
)
CONVERSIONS = TableSchema(
    "conversions",
    {"timestamp": "time"},
    {
        "impression_id": "id",
        "conversion_id": "id",
        "value": "signed_amount",
        "user_id": "id",
        "item_id": "id",
        "updated_at": "date",
        "is_deleted": "flag",
    },
    nullable=("user_id",),
    alternatives=(("impression_id",), ("user_id", "item_id")),
    derived={"is_date_only": "flag"},  # true if the landed time had no time of day, otherwise null
    added_columns=("conversion_id", "value", "user_id", "item_id", "updated_at", "is_deleted", "is_date_only"),
    # A refund may have its order's id and time.
    key=("impression_id", "timestamp", "conversion_id", "value", "user_id", "item_id"),
    is_daily=True,
)
CLICKS = TableSchema(
    "clicks",
    {"impression_id": "id", "timestamp": "time"},
    {"updated_at": "date"},
    derived={"is_date_only": "flag"},
    key=("impression_id", "timestamp"),
    is_daily=True,
)
COUNTS = TableSchema(
    "counts",
    {"item_id": "id", "timestamp": "time", "impressions": "count", "successes": "count"},
    {"slot": "slot", "updated_at": "date"},
    added_columns=("slot", "updated_at"),
    key=("item_id", "timestamp", "_slice"),  # _slice stands for slot and the other landed columns, such as a country
    is_daily=True,
)
CANDIDATES = TableSchema(
    "candidates",
    {"item_id": "id", "bid": "amount"},
    {
        "impression_id": "id",
        "request_id": "id",
        "ecvr": "rate",
        "ectr": "rate",
        "eligible": "flag",
        "reserve": "amount",
        "bidder_id": "id",
        "updated_at": "date",
    },
    alternatives=(("impression_id",), ("request_id",)),
    added_columns=("request_id", "ectr", "eligible", "reserve", "bidder_id", "updated_at"),
    key=("impression_id", "request_id", "item_id"),
)
ITEMS = TableSchema(
    "items",
    {"item_id": "id"},
    {
        "valid_from": "date",
        "title": "text",
        "description": "text",
        "embedding": "embedding",
        "bidder_id": "id",
        "valid_to": "date",
        "updated_at": "date",
    },
    added_columns=("valid_to", "updated_at"),
    features="all",
    key=("item_id", "valid_from"),
)
USERS = TableSchema(
    "users",
    {"user_id": "id"},
    {"valid_from": "date", "valid_to": "date", "updated_at": "date"},
    added_columns=("valid_to", "updated_at"),
    features="all",
    key=("user_id", "valid_from"),
)
REQUESTS = TableSchema(
    "requests",
    {"request_id": "id", "user_id": "id", "item_id": "id"},
    {
        "bid": "amount",
        "ecvr": "rate",
        "base_score": "score",
        "eligible": "flag",
        "reserve": "amount",
        "timestamp": "time",
        "ectr": "rate",
        "bidder_id": "id",
    },
    nullable=("user_id",),
    added_columns=("ectr", "bidder_id"),
    features="prefixed",
)

TABLES = {table.name: table for table in (IMPRESSIONS, CONVERSIONS, CLICKS, COUNTS, CANDIDATES, ITEMS, USERS)}
DAILY_TABLES = [name for name, table in TABLES.items() if table.is_daily]
