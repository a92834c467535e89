"""The path under which Airflow is served."""

from urllib.parse import urlsplit

from airflow.sdk import conf


def get_root_path() -> str:
    """Return the path of `[api] base_url` without a trailing slash, such as "/airflow", or "" if it has none."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
