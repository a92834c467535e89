"""Checking a table's settings against all of its files."""

from ltv_ranker.column_names import get_match_key
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.ingest.expressions import list_expression_inputs
from ltv_tasks.ingest.parsed_files import ParsedFile


def require_valid_expressions(table: str, settings: TableSettings) -> None:
    """Raise InvalidInputError if the `where` or an expression of `settings` is invalid, whatever the files hold."""
    try:
        list_expression_inputs(settings)
    except InvalidInputError as error:
        raise InvalidInputError(f"[tables.{table}]: {error}") from None


def require_configured_columns(table: str, settings: TableSettings, files: list[ParsedFile]) -> None:
    """Raise InvalidInputError if `settings` name a column that none of `files` has, or `where` selects no row.

    A column may be absent from some files, but a name or a value that no file has is a typo.
    """
    landed_keys = {column for file in files for column in file.landed_columns}
    if not landed_keys:
        return
    known_keys = landed_keys | {"context" + key for key in landed_keys} | set(map(get_match_key, settings.columns))
    source_names = (*settings.columns.values(), *list_expression_inputs(settings))
    listed_names = (*settings.features, *settings.categories, *settings.ignore)
    unknown_names = [name for name in source_names if get_match_key(name) not in landed_keys]
    unknown_names += [name for name in listed_names if get_match_key(name) not in known_keys]
    if unknown_names:
        raise InvalidInputError(
            f"[tables.{table}] in ltv.toml names the column {unknown_names[0]!r}, which no file of {table} has."
        )
    if settings.where and not any(file.partitions for file in files):
        raise InvalidInputError(f"`where` of [tables.{table}] in ltv.toml selects no row of any file: {settings.where}")
