"""Validation of measurements with Great Expectations.

The data is aggregated where it is stored, and the suite validates the single row of aggregates. So a suite costs
the same at any data volume, and an empty table fails its row count instead of passing every row-level rule.
"""

import json
import logging
import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any

from ltv_ranker.files import compute_fingerprint, write_text
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import Check, ValidationResult, get_result_path, read_validation_result

logger = logging.getLogger(__name__)

# The key, in the metadata of a stored expectation, of the index of its check.
CHECK_INDEX_KEY = "position"


def run_suite(
    workspace: Workspace, suite: str, subject: str, measure: Callable[[], Iterable[Check]]
) -> ValidationResult:
    """Validate the checks that `measure` yields, and store and return the result.

    If the checks equal those of the stored result, that result is returned unchanged.

    Args:
        workspace: Where the result is stored.
        suite: The name of the suite, such as "value_gate".
        subject: What is validated, such as a day or a version.
        measure: Yields the checks. If it raises, yields none or yields a limit that is not finite, the result has
            the failed check `checks_ran`.
    """
    checks = _collect_checks(measure)
    input_fingerprint = compute_fingerprint([check.model_dump() for check in checks])
    stored_result = read_validation_result(workspace, suite, subject)
    if stored_result and stored_result.input_fingerprint == input_fingerprint:
        return stored_result
    suite_result = _validate_checks(suite, checks)
    passed_indices = {
        expectation_result["expectation_config"]["meta"][CHECK_INDEX_KEY]
        for expectation_result in suite_result["results"]
        if expectation_result["success"] and not expectation_result["exception_info"].get("raised_exception", True)
    }
    result = ValidationResult(
        suite=suite,
        subject=subject,
        validated_at=datetime.now(UTC),
        input_fingerprint=input_fingerprint,
        checks=[check.model_copy(update={"passed": index in passed_indices}) for index, check in enumerate(checks)],
        suite_result=suite_result,
    )
    write_text(get_result_path(workspace, suite, subject), result.model_dump_json())
    return result


def validate_frame(frame: Any, suite: Any) -> dict[str, Any]:
    """Validate the pandas `frame` with the ExpectationSuite `suite`, and return the result as JSON values."""
    suite_result = _get_batch_definition().get_batch({"dataframe": frame}).validate(suite)
    return json.loads(json.dumps(suite_result.to_json_dict(), default=str))


def _collect_checks(measure: Callable[[], Iterable[Check]]) -> list[Check]:
    """Return the checks of `measure`, with None for non-finite observations and a failing check for an exception."""
    checks: list[Check] = []
    try:
        for check in measure():
            if not all(math.isfinite(limit) for limit in (check.low, check.high) if limit is not None):
                raise ValueError(f"the limits of {check.name} are not finite: low={check.low}, high={check.high}")
            is_finite = check.observed is not None and math.isfinite(check.observed)
            checks.append(check if is_finite else check.model_copy(update={"observed": None}))
        if not checks:
            raise ValueError("the suite has no checks")
    except Exception as error:
        logger.debug("A check raised an exception", exc_info=True)
        checks.append(
            Check(
                name="checks_ran",
                description="checks that raised an exception",
                observed=1,
                high=0,
                advice=f"Nothing passes unchecked. Fix the cause and run again: {type(error).__name__}: {error}",
            )
        )
    return checks


def _validate_checks(suite: str, checks: list[Check]) -> dict[str, Any]:
    """Validate one row with a column for each of `checks`, and return Great Expectations' result as JSON values."""
    import pandas as pd

    from ltv_tasks.validation.expectations import gx

    # Several checks can have the same name, so the index makes each column name unique.
    columns = [f"{index:02}_{check.name}" for index, check in enumerate(checks)]
    expectations = [
        gx.expectations.ExpectColumnMaxToBeBetween(
            column=column, min_value=check.low, max_value=check.high, meta={CHECK_INDEX_KEY: index}
        )
        for index, (column, check) in enumerate(zip(columns, checks, strict=True))
    ]
    observations = pd.DataFrame([[check.observed for check in checks]], columns=columns, dtype=float)
    return validate_frame(observations, gx.ExpectationSuite(suite, expectations=expectations))


@cache
def _get_batch_definition() -> Any:
    from ltv_tasks.validation.expectations import gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = gx.data_context.types.base.ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("ltv").add_dataframe_asset("measurements")
    return asset.add_batch_definition_whole_dataframe("all")
