"""Registering the bundled DAGs in an Airflow that has its own DAG directory."""

from importlib.util import module_from_spec, spec_from_file_location

from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY


def register() -> None:
    """Define every bundled DAG as if it were in the file that Airflow is parsing.

    Users' copies of deploy/ltv_dags.py import this function, so its name and its module must not change.
    """
    for path in sorted(DAGS_DIRECTORY.glob("*.py")):
        spec = spec_from_file_location(path.stem, path)
        assert spec and spec.loader
        spec.loader.exec_module(module_from_spec(spec))
