"""The peer of the text encoder: sentence-transformers."""

import json
import time
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer


def measure_encoding_rate(titles_path: str, vectors_path: str, model_name: str) -> float:
    """Encode the JSON list at `titles_path` to `vectors_path` with `model_name`. Return titles a second."""
    titles = json.loads(Path(titles_path).read_bytes())
    model = SentenceTransformer(model_name)
    model.encode(titles[:200])
    start_time = time.perf_counter()
    np.save(vectors_path, model.encode(titles, normalize_embeddings=True))
    return len(titles) / (time.perf_counter() - start_time)
