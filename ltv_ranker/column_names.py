"""The mapping from the column names of a user's file or request to the pipeline's names."""

import re
import unicodedata
from collections.abc import Container
from functools import lru_cache

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import FEATURE_PREFIXES, TableSchema
from ltv_ranker.settings.tables import TableSettings

INDEX_COLUMN_PATTERN = re.compile(r"|index_level_\d+|unnamed:_\d+")  # the names under which pandas writes its index
HOUR_COLUMNS = ("hour", "hour_of_day", "event_hour", "hr")  # one of them completes a timestamp that is only a date
SYNC_COLUMN_PREFIXES = ("_sdc_", "_fivetran_", "_airbyte_")  # Stitch, Fivetran and Airbyte add these to every row
# The names that are read as a column if a file has no column of its own name, in order of preference.
FALLBACK_NAMES = {
    "updated_at": ("_sdc_extracted_at", "_fivetran_synced", "_airbyte_extracted_at", "_airbyte_emitted_at"),
    "is_deleted": ("_fivetran_deleted",),
}


def normalize_name(name: str) -> str:
    """Return `name` in lower case with single underscores. `userAge` and `User Age` both become `user_age`."""
    name = re.sub(r"^([Uu]ser|[Cc]ontext)(?=[A-Z][a-z])", r"\1_", name)
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_\ufeff")


@lru_cache(4096)
def get_match_key(name: str) -> str:
    """Return the key by which `name` is compared. `User ID`, `userId` and `user_id` have the same key."""
    return normalize_name(name).replace("_", "")


def find_column(names: list[str], name: str) -> int | None:
    """Return the index of the first of `names` that has the match key of `name`, or None."""
    key = get_match_key(name)
    return next((index for index, other in enumerate(names) if get_match_key(other) == key), None)


def is_sync_column(name: str) -> bool:
    """Return whether `name` is the metadata of a replication tool."""
    return name.lower().startswith(SYNC_COLUMN_PREFIXES)


def find_missing_columns(schema: TableSchema, settings: TableSettings, names: list[str]) -> list[str]:
    """List the required columns of `schema` that are not among `names`, as `settings.columns` spells them."""
    present_keys = set(map(get_match_key, names))
    present_columns = {
        column
        for column in schema.columns
        if {get_match_key(column), get_match_key(settings.columns.get(column, column))} & present_keys
    }
    return _describe_unmet_requirements(schema, present_columns, settings.columns)


def map_columns(schema: TableSchema, settings: TableSettings, names: list[str]) -> dict[str, int]:
    """Return the index in `names` of each column to load: those of `schema` in its order, then the features by name.

    Raises:
        InvalidInputError: If a required column is absent or ignored by `settings`, or two names map to one column.
            The message is a clause, which the caller prefixes with the file or the request.
    """
    if missing_names := find_missing_columns(schema, settings, names):
        table = "impressions" if schema.name == "requests" else schema.name
        raise InvalidInputError(
            f"it has no column {', '.join(missing_names)}. Its columns are {', '.join(names[:40])[:600]!r}. "
            f"In [tables.{table}] of ltv.toml, set `columns` or `expressions`, `header` if it has no header row, "
            "or `encoding` if it is not UTF-8."
        )
    ignored_keys = set(map(get_match_key, settings.ignore))
    if schema.name == "requests":  # they share the settings of the impressions, in which request_id is optional
        ignored_keys -= {get_match_key("request_id"), get_match_key(settings.columns.get("request_id", "request_id"))}
    usable_names = {
        index: name
        for index, name in enumerate(names)
        if not INDEX_COLUMN_PATTERN.fullmatch(normalize_name(name)) and get_match_key(name) not in ignored_keys
    }
    matches = _match_declared_columns(schema, settings, usable_names)
    if ignored_names := _describe_unmet_requirements(schema, matches, {}):
        raise InvalidInputError(f"its column {ignored_names[0]} is required, and `ignore` in ltv.toml names it.")
    declared_names = [*_list_schema_columns(schema, settings), *settings.columns, *settings.columns.values()]
    declared_keys = set(map(get_match_key, declared_names))
    for index, name in usable_names.items():
        if get_match_key(name) not in declared_keys and (feature := _get_feature_name(schema, settings, name)):
            matches.setdefault(feature, []).append(index)
    for column, indices in matches.items():
        if len(indices) > 1:
            duplicates = " and ".join(repr(names[index]) for index in indices)
            raise InvalidInputError(f"its columns {duplicates} would both be {column}.")
    schema_columns = [column for column in schema.columns if column in matches]
    features = sorted(matches.keys() - schema.columns)
    return {column: matches[column][0] for column in schema_columns + features}


def _describe_unmet_requirements(schema: TableSchema, columns: Container[str], spellings: dict[str, str]) -> list[str]:
    """Name what `schema` requires and `columns` lack, as in "impression_id or user_id and item_id"."""
    requirements = [schema.alternatives, *(((column,),) for column in schema.required)]
    return [
        " or ".join(" and ".join(spellings.get(column, column) for column in group) for group in groups)
        for groups in requirements
        if groups and not any(all(column in columns for column in group) for group in groups)
    ]


def _list_schema_columns(schema: TableSchema, settings: TableSettings) -> list[str]:
    """Return the columns of `schema`, except added ones whose name `settings` gives to a feature or another column."""
    feature_keys = set(map(get_match_key, [*settings.features, *settings.categories]))
    feature_keys.discard(get_match_key("valid_to"))  # it is known only afterwards, so it would leak the future
    used_keys = feature_keys.union(map(get_match_key, settings.columns.values()))
    return [
        column
        for column in schema.columns
        if column not in schema.added_columns or column in settings.columns or get_match_key(column) not in used_keys
    ]


def _match_declared_columns(
    schema: TableSchema, settings: TableSettings, usable_names: dict[int, str]
) -> dict[str, list[int]]:
    """Return the indices that match each column of `schema`, and each feature that `settings.columns` renames."""
    renamed_features = [name for name in settings.columns if name not in schema.columns and _is_feature(schema, name)]
    matches = {}
    for column in [*_list_schema_columns(schema, settings), *renamed_features]:
        for spelling in (settings.columns.get(column, column), column, *FALLBACK_NAMES.get(column, ())):
            key = get_match_key(spelling)
            if indices := [index for index, name in usable_names.items() if get_match_key(name) == key]:
                matches[normalize_name(column)] = indices
                break
    return matches


def _is_feature(schema: TableSchema, name: str) -> bool:
    return schema.features == "all" or (schema.features == "prefixed" and name.startswith(FEATURE_PREFIXES))


def _get_feature_name(schema: TableSchema, settings: TableSettings, source_name: str) -> str | None:
    """Return the name under which the column `source_name` is loaded, or None if it is not a feature."""
    listed_names = {get_match_key(name): normalize_name(name) for name in [*settings.categories, *settings.features]}
    is_listed = get_match_key(source_name) in listed_names
    name = listed_names.get(get_match_key(source_name), normalize_name(source_name))
    if schema.features == "all":
        return name if is_listed or not (settings.features or is_sync_column(source_name)) else None
    if _is_feature(schema, name):
        return name
    return f"context_{name}" if is_listed else None
