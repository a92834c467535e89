"""Validating a batch's rows with the Great Expectations suites that `tables.<table>.suites` names."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE
from ltv_tasks.validation.suite import validate_frame

if TYPE_CHECKING:
    import pandas as pd

MAX_SAMPLE_ROWS = 5
MAX_TEXT_LENGTH = 200
# Arguments of an expectation that do not say what it expects.
OMITTED_ARGUMENTS = ("batch_id", "column", "result_format", "catch_exceptions")

type SuitesByPath = dict[str, dict[str, Any]]


def read_team_suites(workspace: Workspace, table: str) -> SuitesByPath:
    """Return the JSON of each suite of `table`, by its path in the settings of `workspace`.

    Raises:
        InvalidInputError: If a file cannot be read, or has no expectations.
    """
    suites = {}
    for path in getattr(workspace.settings.tables, table).suites:
        try:
            suite = json.loads((workspace.home / path).read_bytes())
        except (OSError, ValueError) as error:
            raise InvalidInputError(f"The suite {path!r} of [tables.{table}] cannot be read: {error}") from None
        if not isinstance(suite, dict) or not suite.get("expectations"):
            raise InvalidInputError(
                f"The suite {path!r} of [tables.{table}] has no `expectations`. Write it with "
                "ExpectationSuite.to_json_dict() of Great Expectations 1."
            )
        suites[path] = suite
    return suites


def check_team_suites(batches: BatchStore, batch: Batch, suites: SuitesByPath, features: list[str]) -> Iterator[Check]:
    """Yield a check for each expectation of `suites` on the rows of `batch`, whose table has the columns `features`."""
    from ltv_tasks.validation.expectations import gx

    for path, suite in suites.items():
        frame = _read_frame(batches, batch, json.dumps(suite, ensure_ascii=False), features)
        expectation_suite = gx.ExpectationSuite(path, expectations=suite["expectations"])
        results = validate_frame(frame, expectation_suite)["results"]
        yield from sorted((_create_check(path, result, frame) for result in results), key=str)


def _read_frame(batches: BatchStore, batch: Batch, suite_text: str, features: list[str]) -> pd.DataFrame:
    """Return the ids of `batch` and the columns that `suite_text` mentions. One that is null all day is not stored."""
    schema = TABLES[batch.table]
    columns = list(batch.value_counts)
    if "expect_table_column" not in suite_text:
        known_columns = dict.fromkeys([*columns, *schema.columns, *features])
        columns = [column for column in known_columns if column == columns[0] or column in suite_text]
    select_list = ", ".join(
        f"{sql.quote_identifier(column) if column in batch.value_counts else 'null::varchar'} "
        f"as {sql.quote_identifier(column)}"
        for column in columns
    )
    return batches.database.sql(f"select {select_list} from {batches.scan_rows(batch)} order by all").df()


def _create_check(path: str, result: dict[str, Any], frame: pd.DataFrame) -> Check:
    configuration = result["expectation_config"]
    arguments = configuration["kwargs"]
    expected = ", ".join(f"{name} = {value}" for name, value in arguments.items() if name not in OMITTED_ARGUMENTS)
    rule = configuration["type"].removeprefix("expect_").replace("_", " ")
    subject = f"{arguments['column']} in {path}" if "column" in arguments else path
    indices = [] if result["success"] else result["result"].get("partial_unexpected_index_list") or []
    sample = frame.loc[indices[:MAX_SAMPLE_ROWS]].map(lambda value: str(value)[:100])
    return Check(
        name=configuration["type"],
        description=f"{configuration['description']} ({subject})" if configuration.get("description") else subject,
        observed=int(not result["success"]),
        high=0,
        expected_text=(f"{rule} ({expected})" if expected else rule)[:MAX_TEXT_LENGTH],
        seen_text=_describe_observation(result)[:MAX_TEXT_LENGTH],
        advice=f"Correct the landed files, or the suite {path}. {ACCEPT_ADVICE}",
        sample=sample.to_dict("records"),
    )


def _describe_observation(result: dict[str, Any]) -> str:
    # The exception of a metric is nested under that metric's id.
    for exception in (result["exception_info"], *result["exception_info"].values()):
        if isinstance(exception, dict) and exception.get("raised_exception"):
            return f"an exception ({exception['exception_message']})"
    details = result["result"]
    if "unexpected_count" in details:
        return f"{details['unexpected_count']:,} unexpected rows of {details['element_count']:,}"
    return str(details.get("observed_value", "a match" if result["success"] else "a mismatch"))
