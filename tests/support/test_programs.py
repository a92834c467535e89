import pytest

from support.programs import require_any_program, require_program

# Both are caught, since a skip that escaped would skip the test instead of failing it.
OUTCOMES = (pytest.skip.Exception, pytest.fail.Exception)


@pytest.mark.parametrize(("ci_value", "expected"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_program_skips_the_test_or_fails_it_in_ci(tmp_path, monkeypatch, ci_value, expected):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci_value)
    with pytest.raises(OUTCOMES, match="java is not on PATH") as outcome:
        require_program("java")
    assert outcome.type is expected


def test_any_of_several_names_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", "true")
    (tmp_path / "google-chrome").touch(0o755)
    assert require_any_program("chromium", "google-chrome") == str(tmp_path / "google-chrome")
