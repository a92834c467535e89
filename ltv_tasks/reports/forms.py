"""HTML forms that are generated from a DAG's params, in the form in which Airflow's REST API describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.viewer import Viewer

# By name, each with its default `value`, its JSON `schema` and its `description`.
type Params = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class FormField:
    """The input for one param.

    Attributes:
        value: Its text. A checkbox is checked if it is "true".
        options: The choices of a select, by value.
    """

    name: str
    title: str
    description: str
    input_type: Literal["text", "date", "checkbox", "select"]
    value: str
    is_required: bool
    options: dict[str, str]


def list_form_fields(params: Params, values: Mapping[str, Any]) -> list[FormField]:
    """Return a field for each of `params`, filled in from `values` or else with the param's default."""
    return [_create_field(name, param, values.get(name, param["value"])) for name, param in params.items()]


def parse_form(params: Params, form: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each of `params` in the submitted `form`. An empty field is None."""
    return {
        name: form.get(name) == "true" if _is_boolean(param) else str(form.get(name, "")).strip() or None
        for name, param in params.items()
    }


def render_trigger_page(
    viewer: Viewer, dag: Mapping[str, Any], fields: list[FormField], run_id: str, error: str | None = None
) -> str:
    """Return the HTML form that creates the run `run_id` of `dag`, below the `error` of an earlier submission."""
    return render_template("trigger.html", viewer=viewer, dag=dag, fields=fields, run_id=run_id, error=error)


def render_approval_page(viewer: Viewer, dag_id: str, approval: Mapping[str, Any] | None) -> str:
    """Return the HTML form of `approval`, the API's details of a request in `dag_id`, or None if no run awaits one."""
    fields = list_form_fields(approval["params"], {}) if approval else []
    return render_template("approval.html", viewer=viewer, dag_id=dag_id, approval=approval, fields=fields)


def _create_field(name: str, param: Mapping[str, Any], value: object) -> FormField:
    schema = param["schema"]
    labels = schema.get("values_display", {})
    options = {option: labels.get(option, option) for option in schema.get("enum", []) if option is not None}
    input_type: Literal["text", "date", "checkbox", "select"] = "date" if schema.get("format") == "date" else "text"
    if options:
        input_type = "select"
    elif _is_boolean(param):
        input_type = "checkbox"
        value = str(value).lower()
    return FormField(
        name=name,
        title=schema.get("title", name),
        description=param["description"] or "",
        input_type=input_type,
        value=str(value or ""),
        is_required=input_type != "checkbox" and "null" not in schema.get("type", []),
        options=options,
    )


def _is_boolean(param: Mapping[str, Any]) -> bool:
    return bool(param["schema"].get("type") == "boolean")
