"""The directories that the wheel contains inside the package, and that a checkout has beside it."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_ROOT_DIRECTORY = _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "dbt_project").is_dir() else _PACKAGE_DIRECTORY.parent

DAGS_DIRECTORY = _ROOT_DIRECTORY / "dags"
DBT_PROJECT_DIRECTORY = _ROOT_DIRECTORY / "dbt_project"
