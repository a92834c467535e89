"""Stubs of dbt's variables and macros, so that sqlfluff can render the models without starting dbt."""

from types import SimpleNamespace

dbt = SimpleNamespace(
    datediff=lambda start, end, unit: f"date_diff('{unit}', {start}, {end})",
    dateadd=lambda unit, count, start: f"date_add({start}, to_{unit}s({count}))",
    date_trunc=lambda unit, value: f"date_trunc('{unit}', {value})",
    type_int=lambda: "integer",
)


def var(name, default=None):
    return 1


def lead_ignoring_nulls(expression):
    return f"lead({expression} ignore nulls)"


def ordered_sum(expression):
    return f"sum({expression})"


def replace_column(relation, column, expression):
    return f"{relation}.* replace ({expression} as {column})"
