"""Renders the dbt models in models/on_demand/ as DuckDB queries, for tasks that cannot wait seconds for dbt to start.

These models depend on settings or samples that only the task knows, so the build does not materialize them.
dbt builds and tests the same files in `ltv dbt build`.
"""

from collections.abc import Mapping
from datetime import date
from functools import cache

from jinja2 import StrictUndefined, Template

from ltv_tasks.infrastructure.bundled import DBT_PROJECT_DIRECTORY

ON_DEMAND_TAG = "on_demand"
MODELS_DIRECTORY = DBT_PROJECT_DIRECTORY / "models" / "on_demand"


def render_model(name: str, relations: Mapping[str, str], **variables: int | str | date) -> str:
    """Return the on-demand model `name` as a parenthesized query.

    Args:
        name: The model's file name without `.sql`.
        relations: The SQL table expression for each `ref()` and `source()` table, by name. A `ref()` to another
            on-demand model that is not among them becomes a subquery.
        **variables: The values of `var()`.

    Raises:
        KeyError: If the model needs a relation or a variable that is not given.
    """

    def resolve_ref(model: str) -> str:
        return relations[model] if model in relations else render_model(model, relations, **variables)

    def resolve_source(_source: str, table: str) -> str:
        return relations[table]

    def resolve_var(variable: str, default: int | None = None) -> int | str | date:
        return variables[variable] if default is None else variables.get(variable, default)

    query = _load_template(name).render(ref=resolve_ref, source=resolve_source, var=resolve_var)
    return f"(\n{query}\n)"


def create_empty_relation(**column_types: str) -> str:
    """Return a table expression without rows, whose columns have the DuckDB types `column_types`."""
    columns = ", ".join(f"null::{column_type} as {name}" for name, column_type in column_types.items())
    return f"(select {columns} where false)"


@cache
def _load_template(name: str) -> Template:
    paths = {path.stem: path for path in MODELS_DIRECTORY.rglob("*.sql")}
    return Template(paths[name].read_text(encoding="utf-8"), undefined=StrictUndefined)
