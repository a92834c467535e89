"""The encoding rate of the default text model, compared with sentence-transformers."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.measuring import ResultRow, call_in_subprocess
from ltv_tasks.embeddings.text_encoder import TextEncoder
from ltv_tasks.settings.bandit import TextSettings

WORDS = """vintage leather walking boots waterproof cotton shirt oak bookshelf stainless kettle wireless headphones
children's illustrated atlas handmade ceramic vase size 42 XL navy terracotta refurbished 128GB two-pack gift set"""
TITLE_COUNT = 6000


def measure_encoding_rate(titles_path: str, vectors_path: str) -> float:
    """Encode the JSON list at `titles_path` to `vectors_path`. Return titles a second, once the model is loaded."""
    titles = json.loads(Path(titles_path).read_bytes())
    encoder = TextEncoder(TextSettings())
    encoder.encode_texts(titles[:200])
    start_time = time.perf_counter()
    np.save(vectors_path, encoder.encode_texts(titles))
    return len(titles) / (time.perf_counter() - start_time)


def measure_encoding() -> Iterator[ResultRow]:
    """Yield both encoders' rates, and the lowest cosine between their vectors of one title."""
    rng = random.Random(0)
    titles = [" ".join(rng.choices(WORDS.split(), k=rng.randint(2, 12))) for _ in range(TITLE_COUNT)]
    with TemporaryDirectory() as directory:
        titles_path = Path(directory, "titles.json")
        vectors_path = Path(directory, "vectors.npy")
        peer_vectors_path = Path(directory, "peer_vectors.npy")
        titles_path.write_text(json.dumps(titles), encoding="utf-8")
        usage = call_in_subprocess("speed.encoding.measure_encoding_rate", titles_path, vectors_path)
        peer_usage = call_in_subprocess(
            "peers.encoding.measure_encoding_rate", titles_path, peer_vectors_path, TextSettings().model
        )
        min_cosine = (np.load(vectors_path) * np.load(peer_vectors_path)).sum(axis=1).min()
    stage = f"Encoding titles (lowest cosine with the peer's vectors {min_cosine:.4f})"
    yield ResultRow(stage, usage.result, "titles/s", "sentence-transformers", peer_usage.result, usage.peak_gb)
