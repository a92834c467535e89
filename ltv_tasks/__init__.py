"""Long-term value ranking and cold-item exploration from a marketplace's own logs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ltv_ranker.ranker import Ranker
    from ltv_tasks.bandit.policy import Bandit

__all__ = ["Bandit", "Ranker"]

# The libraries report usage unless these variables are set before their import. A host's own values are kept.
_TELEMETRY_OPT_OUTS = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
os.environ.update({name: value for name, value in _TELEMETRY_OPT_OUTS.items() if name not in os.environ})

_MODULES_BY_CLASS_NAME = {"Bandit": "ltv_tasks.bandit.policy", "Ranker": "ltv_ranker.ranker"}


def __getattr__(name: str) -> Any:
    """Import the class `name` on first use, so that the command line and the DAG parser start quickly."""
    if name not in _MODULES_BY_CLASS_NAME:
        raise AttributeError(name)
    return getattr(import_module(_MODULES_BY_CLASS_NAME[name]), name)
