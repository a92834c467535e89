"""All that a serving host needs: the artifact reader, the features, the auction, recall and the HTTP server."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ltv_ranker.ranker import Ranker

__all__ = ["Ranker"]

# ONNX Runtime reports usage unless this is set before its import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Import `Ranker` on first use, so that reading the settings loads neither NumPy nor ONNX Runtime."""
    if name != "Ranker":
        raise AttributeError(name)
    from ltv_ranker.ranker import Ranker

    return Ranker
