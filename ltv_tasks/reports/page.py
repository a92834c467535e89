"""Rendering of the Jinja templates. Pages load no external resource, and all values are HTML-escaped."""

from datetime import date

from jinja2 import Environment, PackageLoader, StrictUndefined


def parse_day(text: str) -> date | None:
    """Return the day that `text` names, or None if it is no date."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None


def _format_percent(value: float, digits: int = 1) -> str:
    return f"{value:.{digits}%}"


def _format_signed_percent(value: float, digits: int = 1) -> str:
    return f"{value:+.{digits}%}"


def _format_count(value: float) -> str:
    return f"{value:,.0f}"


_environment = Environment(loader=PackageLoader("ltv_tasks.reports"), autoescape=True, undefined=StrictUndefined)
_environment.filters.update(percent=_format_percent, signed_percent=_format_signed_percent, thousands=_format_count)
_environment.tests["day"] = lambda text: parse_day(text) is not None


def render_template(template_name: str, **variables: object) -> str:
    """Render the file `template_name` of templates/ with `variables`.

    Raises:
        jinja2.UndefinedError: If the template reads a variable or an attribute that does not exist.
    """
    return _environment.get_template(template_name).render(variables)
