"""Parsing the DuckDB expressions of ltv.toml, and restricting them to pure functions of one row.

Such an expression cannot read a file, the network or the clock, so a cached file always equals one that is parsed anew.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure.database import DATABASE_CONFIG

type SyntaxNode = dict[str, Any]

INPUT_PLACEHOLDER_PATTERN = re.compile(r"ltv_input_(\d+)")
# Subqueries, windows, stars and parameters are absent.
ALLOWED_NODE_CLASSES = frozenset(
    {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION", "LAMBDA"}
    | {"OPERATOR", "TYPE"}
)
# These depend on the clock, the session or other statements, and DuckDB does not mark them as volatile.
IMPURE_FUNCTION_PATTERN = re.compile(
    r"(get_)?current_.*|pg_.*|.*_serialize_plan|now|today|age|ago|transaction_timestamp|txid_current|getvariable|"
    r"getenv|get_block_size|format_type|in_search_path|user|session_user|version"
)
CLOCK_KEYWORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
EQUALITY_TYPES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN")
ORDERING_TYPE_PATTERN = re.compile(r"COMPARE_(LESSTHAN|GREATERTHAN|BETWEEN|NOT_BETWEEN).*")


@dataclass(frozen=True)
class Expression:
    """A validated expression.

    Attributes:
        label: Where ltv.toml has it, for messages.
        template: Its SQL, with a placeholder for each input.
        inputs: The names of the landed columns that it reads. The name of a nested field contains dots.
        compared_inputs: Those that it compares by size or with a number, which would be wrong for text.
    """

    label: str
    template: str
    inputs: tuple[str, ...]
    compared_inputs: frozenset[str]

    def render(self, input_sqls: list[str]) -> str:
        """Return the expression's SQL, with `input_sqls`, which contain no quotes, in place of `inputs`."""
        return INPUT_PLACEHOLDER_PATTERN.sub(lambda match: input_sqls[int(match[1])], self.template)


def parse_where(settings: TableSettings) -> Expression | None:
    """Return the `where` of `settings`, or None if it is unset. The errors are those of `parse_expression`."""
    return None if settings.where is None else parse_expression("`where`", settings.where)


def parse_column_expressions(settings: TableSettings) -> dict[str, Expression]:
    """Return the `expressions` of `settings` by column. The errors are those of `parse_expression`."""
    return {
        column: parse_expression(f"the expression for {column}", text) for column, text in settings.expressions.items()
    }


def list_expression_inputs(settings: TableSettings) -> list[str]:
    """Return the names of the landed columns that the `where` and the `expressions` of `settings` read."""
    expressions = filter(None, [parse_where(settings), *parse_column_expressions(settings).values()])
    return [name for expression in expressions for name in expression.inputs]


@cache
def parse_expression(label: str, text: str) -> Expression:
    """Parse `text`, without running it.

    Raises:
        InvalidInputError: If it is not one pure expression of one row. The message starts with `label`.
    """
    with duckdb.connect(config={**DATABASE_CONFIG, "enable_external_access": "false"}) as database:

        def parse_statement(statement: str) -> SyntaxNode:
            [(tree,)] = database.execute("select json_serialize_sql(?)", [statement]).fetchall()
            return dict(json.loads(tree))

        def render_statement(tree: SyntaxNode) -> str:
            [(statement,)] = database.execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
            return str(statement)

        tree = parse_statement(f"select {text}")
        if tree["error"]:
            raise InvalidInputError(f"{label} in ltv.toml is not valid SQL: {tree['error_message']}.")
        select_list = tree["statements"][0]["node"].get("select_list", [])
        bare_tree = parse_statement("select 1")
        bare_tree["statements"][0]["node"]["select_list"] = select_list
        is_one_column = len(tree["statements"]) == 1 and len(select_list) == 1 and not select_list[0]["alias"]
        if not is_one_column or render_statement(tree) != render_statement(bare_tree):
            raise InvalidInputError(f"{label} in ltv.toml must be one expression, without an alias or other clauses.")
        nodes = list(_walk_nodes(select_list))
        _require_pure_nodes(label, nodes)
        compared_inputs = frozenset(name for node in nodes for name in _list_compared_columns(node))
        inputs = _replace_columns_with_placeholders(nodes)
        return Expression(label, render_statement(tree).removeprefix("SELECT "), inputs, compared_inputs)


def _walk_nodes(tree: object) -> Iterator[SyntaxNode]:
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _walk_nodes(child)


def _require_pure_nodes(label: str, nodes: list[SyntaxNode]) -> None:
    for node in nodes:
        if node["class"] not in ALLOWED_NODE_CLASSES:
            cause = f"a {node['class'].lower().replace('_', ' ')}"
        elif node["class"] == "FUNCTION" and node["function_name"].lower() not in _list_pure_functions():
            cause = f"the function {node['function_name']}"
        elif node["class"] == "COLUMN_REF" and _get_column_name(node).lower() in CLOCK_KEYWORDS:
            cause = _get_column_name(node)
        else:
            continue
        raise InvalidInputError(
            f"{label} in ltv.toml uses {cause}. It may use only the columns of one row, and DuckDB's built-in scalar "
            "functions that give the same result in every run."
        )


@cache
def _list_pure_functions() -> frozenset[str]:
    with duckdb.connect(config={**DATABASE_CONFIG}) as database:
        rows = database.execute(
            "select function_name from duckdb_functions() where function_type in ('scalar', 'macro') "
            "group by all having not bool_or(coalesce(stability = 'VOLATILE', false))"
        ).fetchall()
    return frozenset(name.lower() for (name,) in rows if not IMPURE_FUNCTION_PATTERN.fullmatch(name))


def _list_compared_columns(node: SyntaxNode) -> list[str]:
    """Return the columns that `node` orders, or tests for equality with a number."""
    operands = [node[key] for key in ("left", "right", "input", "lower", "upper") if key in node]
    operands += [*node.get("children", []), *(argument["expression"] for argument in node.get("arguments", []))]
    is_ordering = ORDERING_TYPE_PATTERN.fullmatch(node["type"]) or node.get("function_name") in ("least", "greatest")
    has_number = any(operand.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC") for operand in operands)
    if not (is_ordering or (node["type"] in EQUALITY_TYPES and has_number)):
        return []
    return [_get_column_name(operand) for operand in operands if operand["class"] == "COLUMN_REF"]


def _replace_columns_with_placeholders(nodes: list[SyntaxNode]) -> tuple[str, ...]:
    """Modify the column references among `nodes`, and return their distinct names."""
    lambda_parameters = {
        _get_column_name(parameter)
        for node in nodes
        if node.get("syntax_type") == "LAMBDA_KEYWORD"
        for parameter in _walk_nodes(node["lhs"])
        if parameter["class"] == "COLUMN_REF"
    }
    indices: dict[str, int] = {}
    for node in nodes:
        if node["class"] == "COLUMN_REF" and node["column_names"][0] not in lambda_parameters:
            index = indices.setdefault(_get_column_name(node), len(indices))
            node["column_names"] = [f"ltv_input_{index}"]
    return tuple(indices)


def _get_column_name(node: SyntaxNode) -> str:
    return ".".join(node["column_names"])
