"""The ltv.toml of a new workspace: every setting, described, and commented out at its default."""

import json
import re
import textwrap
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ltv_tasks.settings import Settings

HEADER = "# The settings of this workspace. All are optional: to change one, remove the # before it."
# The order in which data flows. That of the fields would put the ranker's sections, which are inherited, first.
SECTION_ORDER = (
    "tables",
    "checks",
    "value",
    "ranking",
    "experiment",
    "bandit",
    "text",
    "operations",
    "serving",
    "spark",
    "storage",
    "mlflow",
)
# All tables take the same settings, so each is shown once: under the first table, or under one that it suits better.
DOCUMENTED_TABLE = "impressions"
DOCUMENTED_TABLES_BY_KEY = {
    **dict.fromkeys(("query", "connection", "day_column", "row_hash"), "conversions"),
    **dict.fromkeys(("iceberg_table", "snapshots"), "items"),
}
COMMENT_WIDTH = 110
BARE_KEY_PATTERN = re.compile(r"[A-Za-z0-9_-]+")


def render_settings_template() -> str:
    """Return the text of the ltv.toml that `ltv init` writes."""
    settings = Settings()
    lines = [HEADER, *_render_settings(settings)]
    sections = _get_subsections(settings)
    for name in sorted(sections, key=SECTION_ORDER.index):
        section = sections[name]
        lines += ["", "", *_wrap_comment(section.__doc__ or ""), f"[{name}]", *_render_settings(section)]
        for table_name, table_settings in _get_subsections(section).items():
            lines += ["", f"[{name}.{table_name}]"]
            for key, field in type(table_settings).model_fields.items():
                if DOCUMENTED_TABLES_BY_KEY.get(key, DOCUMENTED_TABLE) == table_name:
                    lines += _render_setting(key, field, getattr(table_settings, key))
    return "\n".join(lines) + "\n"


def _get_subsections(section: BaseModel) -> dict[str, BaseModel]:
    return {name: value for name, value in section if isinstance(value, BaseModel)}


def _render_settings(section: BaseModel) -> Iterator[str]:
    """Yield the lines of the settings of `section`, without its subsections."""
    for name, field in type(section).model_fields.items():
        default = getattr(section, name)
        if not isinstance(default, BaseModel):
            yield from _render_setting(name, field, default)


def _render_setting(name: str, field: FieldInfo, default: object) -> list[str]:
    is_unset = default is None or default in ({}, [])
    value = field.examples[0] if is_unset and field.examples else default
    description = f"{field.description} Not set by default." if is_unset else f"{field.description}"
    assignment = f"## {name} = ..." if value is None else f"# {name} = {format_toml_value(value)}"
    return ["", *_wrap_comment(description), assignment]


def _wrap_comment(text: str) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), COMMENT_WIDTH, initial_indent="## ", subsequent_indent="## ")


def format_toml_value(value: object) -> str:
    """Return `value` as TOML on one line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(format_toml_entry(key, item) for key, item in value.items()) + " }"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)  # JSON allows these control characters


def format_toml_entry(key: str, value: object) -> str:
    """Return the TOML line that sets `key` to `value`."""
    return f"{key if BARE_KEY_PATTERN.fullmatch(key) else format_toml_value(key)} = {format_toml_value(value)}"
