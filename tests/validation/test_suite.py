import pytest

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import Check, read_validation_result
from ltv_tasks.validation.suite import run_suite


def create_check(observed, **limits):
    return Check(name="size", description="the size", observed=observed, advice="Look.", **limits)


def validate_checks(tmp_path, measure):
    return run_suite(Workspace.open(tmp_path), "suite", "subject", measure)


def test_each_check_gets_its_own_result(tmp_path):
    observations = [1, 5, 0.99, 5.01, None, float("nan"), float("inf")]
    result = validate_checks(tmp_path, lambda: [create_check(value, low=1, high=5) for value in observations])
    assert [check.passed for check in result.checks] == [True, True] + [False] * 5
    assert "expected 1 to 5, saw 5.01. Look." in str(result)
    assert read_validation_result(Workspace.open(tmp_path), "suite", "subject") == result


@pytest.mark.parametrize("measure", [list, lambda: [1 / 0], lambda: [create_check(1, high=float("nan"))]])
def test_an_exception_an_empty_suite_or_a_non_finite_limit_fails(tmp_path, measure):
    assert [check.name for check in validate_checks(tmp_path, measure).failures] == ["checks_ran"]
