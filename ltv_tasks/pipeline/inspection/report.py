"""An inspection as text for a terminal, and its proposed ltv.toml."""

import re
from collections.abc import Iterator
from itertools import starmap

from pydantic import SecretStr
from sqlalchemy import make_url

from ltv_ranker.schemas import TABLES
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.pipeline.inspection.findings import assess_capabilities
from ltv_tasks.pipeline.inspection.inspector import Inspection
from ltv_tasks.pipeline.inspection.proposal import TableProposal
from ltv_tasks.pipeline.inspection.typed_samples import TypedSample
from ltv_tasks.settings import Settings
from ltv_tasks.settings.template import format_toml_entry, format_toml_value
from ltv_tasks.sources.connections import CONNECTION_ID_PATTERN, SECRET_OPTION_PATTERN

CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# The columns whose name does not say what they must hold.
ROLE_MEANINGS = {
    "request_id": "the page or auction",
    "slot": "the position, from 1",
    "bid": "per billed event",
    "price": "what the winner paid, not the item's price",
    "ecvr": "the predicted conversion rate",
    "ectr": "the predicted click rate",
    "value": "of the order; a refund is negative",
    "valid_from": "the row applies from then on",
    "updated_at": "the latest version of a row counts",
}
TOP_LEVEL_COMMENTS = {
    "timezone": "defines calendar days",
    "horizon_days": "a log needs more days than its horizon",
    "attribution_days": "a log needs more days than this window",
    "billing": 'what a bid is for: "conversion", "click" or "impression"',
    "reward": 'what Q sums: "conversion", "value" or "click"',
}
MAX_INLINE_ENTRIES = 3
ALWAYS_PROPOSED_KEYS = ("timezone", "billing", "reward")  # no log tells whether their defaults are right


def render_report(inspection: Inspection) -> str:
    """Return the findings of `inspection`, followed by the proposed ltv.toml."""
    lines = []
    for table, proposal in inspection.proposals.items():
        lines += [*_describe_table(proposal, inspection.samples.get(table), inspection.errors.get(table)), ""]
    if "impressions" in inspection.samples:
        lines += [*_describe_leaks(inspection), ""]
    lines += [*_describe_capabilities(inspection), "", "Proposed ltv.toml", ""]
    # Names and values come from the source, and must not act as terminal escape sequences.
    escaped_lines = (CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], line) for line in lines)
    return "\n".join([*escaped_lines, render_settings(inspection)])


def render_settings(inspection: Inspection) -> str:
    """Return the ltv.toml that loads the tables of `inspection`. It has no secret."""
    defaults = Settings()
    lines = [
        f"{key} = {format_toml_value(getattr(inspection.settings, key))}  # {comment}"
        for key, comment in TOP_LEVEL_COMMENTS.items()
        if key in ALWAYS_PROPOSED_KEYS or getattr(inspection.settings, key) != getattr(defaults, key)
    ]
    for table, proposal in inspection.proposals.items():
        lines += ["", *_format_table_settings(f"tables.{table}", proposal.settings)]
    return "\n".join(lines)


def _format_table_settings(section: str, settings: TableSettings) -> list[str]:
    """Return the lines of the `settings` that differ from their defaults. A long mapping is a section of its own."""
    lines = [f"[{section}]"]
    subsection_lines = []
    for key, field in TableSettings.model_fields.items():
        value = getattr(settings, key)
        if isinstance(value, SecretStr):
            lines.append(_format_connection(value.get_secret_value()))
        elif isinstance(value, dict) and len(value) > MAX_INLINE_ENTRIES:
            subsection_lines += ["", f"[{section}.{key}]", *starmap(format_toml_entry, value.items())]
        elif value != field.default:
            lines.append(format_toml_entry(key, value))
    return lines + subsection_lines


def _format_connection(connection: str) -> str:
    if CONNECTION_ID_PATTERN.fullmatch(connection):
        return f"connection = {format_toml_value(connection)}"
    url = make_url(connection)
    secret_options = [name for name, value in url.query.items() if SECRET_OPTION_PATTERN.search(f"{name}={value}")]
    public_url = url._replace(password=None).difference_update_query(secret_options)
    comment = "" if public_url == url else "  # add the password, or name an Airflow connection"
    return f"connection = {format_toml_value(public_url.render_as_string())}{comment}"


def _describe_table(proposal: TableProposal, typed: TypedSample | None, error: str | None) -> Iterator[str]:
    sample = proposal.sample
    yield f"{proposal.table}, from {' '.join(proposal.source_text.split())}"
    extent = "all" if sample.is_complete else "a sample of"
    unit = "days" if proposal.settings.query and TABLES[proposal.table].is_daily else "files"
    parts = f", in {sample.sampled_file_count:,} of {sample.file_count:,} {unit}" if sample.file_count > 1 else ""
    yield f"  Read {extent} {sample.row_count:,} rows{parts}."
    yield from (f"  {message}" for message in [*sample.errors, error] if message)
    if not typed:
        return
    rejected_count = typed.rejection_counts.total()
    selection = f"Where {proposal.settings.where}: " if proposal.settings.where else ""
    yield f"  {selection}{typed.row_count:,} rows are valid and {rejected_count:,} would be rejected."
    for reason, row_count in typed.rejection_counts.most_common():
        example = typed.rejection_examples.get(reason)
        share = row_count / (typed.row_count + rejected_count)
        yield f"    {row_count:,} ({share:.1%}): {reason}" + (f", such as {example!r}" if example else "")
    roles = [
        (proposal.settings.expressions.get(column, name), _describe_role(column, typed))
        for column, name in typed.landed_names.items()
    ]
    roles += [(name, "not read") for name in typed.unread_columns]
    width = max((len(name) for name, _ in roles), default=0)
    yield from (f"    {name:<{width}}  {role}" for name, role in roles)


def _describe_role(column: str, typed: TypedSample) -> str:
    if column in typed.feature_kinds:
        return f"feature {column} ({typed.feature_kinds[column]})"
    return f"{column} ({ROLE_MEANINGS[column]})" if column in ROLE_MEANINGS else column


def _describe_leaks(inspection: Inspection) -> Iterator[str]:
    yield "Leaks"
    if inspection.leaks is None:
        yield "  Not tested: the sample has too few impressions with an outcome."
    elif not inspection.leaks:
        yield f"  No column was found to reveal the {inspection.outcome}."
    for leak in inspection.leaks or []:
        consequence = "The proposal ignores it." if leak.is_loaded else "It is not read; do not make it a feature."
        yield f"  {leak.table}.{leak.column} {leak.evidence}. {consequence}"


def _describe_capabilities(inspection: Inspection) -> Iterator[str]:
    summary = inspection.summary
    outcome = inspection.outcome or "conversion"
    yield "What the sample is enough for"
    if summary.day_count:
        yield (
            f"  Its impressions span {summary.day_count:,} days, and {summary.anonymous_share:.1%} are anonymous. "
            f"Of {summary.user_count:,} users, {summary.rewarded_user_count:,} have a {outcome}."
        )
    if summary.date_only_share:
        yield f"  {summary.date_only_share:.1%} have no time of day, so their order within a day is arbitrary."
    for name, shortfall in assess_capabilities(inspection.samples, summary, inspection.outcome, inspection.settings):
        yield f"  no   {name}: it needs {shortfall}" if shortfall else f"  yes  {name}"
