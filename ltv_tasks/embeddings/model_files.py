"""Locating a text model's files, and downloading them on first use."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from ltv_tasks.settings.bandit import TextSettings

ONNX_WEIGHTS_FILE = "onnx/model.onnx"
TORCH_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
CONFIG_AND_TOKENIZER_PATTERNS = ("*.json", "*.txt", "*.model")
DEFAULT_MODULES = [("Transformer", ""), ("Pooling", "1_Pooling")]


def get_model_identity(settings: TextSettings) -> str:
    """Return a cache key for the vectors that `settings` gives. A local model's key changes with any of its files."""
    directory = Path(settings.model).expanduser()
    source: object = settings.model
    if directory.is_dir():
        files = sorted(path for path in (*directory.glob("*"), *directory.glob("*/*")) if path.is_file())
        source = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((source, settings.max_tokens)).encode()).hexdigest()[:20]


def has_torch_weights(directory: Path) -> bool:
    """Return whether the model in `directory` has safetensors or PyTorch weights."""
    return any(any(directory.glob(pattern)) for pattern in TORCH_WEIGHT_PATTERNS)


def read_model_config(path: Path) -> dict[str, Any]:
    """Return the JSON object at `path`, or an empty one if the model has no such file."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def list_modules(model_directory: Path) -> list[tuple[str, str]]:
    """Return the class and the relative path of each sentence-transformers module of the model in `model_directory`.

    A class of another package keeps its qualified name, so that it is not taken for a standard one.
    """
    path = model_directory / "modules.json"
    if not path.exists():
        return DEFAULT_MODULES
    modules = json.loads(path.read_bytes())
    return [(re.sub(r"^sentence_transformers\.(.*\.)?", "", module["type"]), module["path"]) for module in modules]


def resolve_model_directory(model: str) -> Path:
    """Return the directory of `model`, which is a local path or a Hugging Face name.

    The network is used only while the downloaded copy is incomplete.

    Raises:
        FileNotFoundError: The Hugging Face repository has no weights in a supported format.
    """
    if (directory := Path(model).expanduser()).is_dir():
        return directory
    from huggingface_hub import snapshot_download

    directory = _download_network(model)
    for class_name, path in list_modules(directory):
        if class_name == "Dense" and not has_torch_weights(directory / path):
            # The name of a snapshot's directory is its commit, so these files join the others.
            snapshot_download(model, revision=directory.name, allow_patterns=f"{path}/*")
    return directory


def _download_network(model: str) -> Path:
    """Return the directory of the Hugging Face `model`, with its configuration, tokenizer and network weights."""
    from huggingface_hub import list_repo_files, snapshot_download, try_to_load_from_cache

    # The weights are downloaded last, so their presence shows that the download is complete.
    for name in ("model.safetensors", "pytorch_model.bin", ONNX_WEIGHTS_FILE):
        if isinstance(cached_path := try_to_load_from_cache(model, name), str):
            return Path(cached_path.removesuffix(name))
    remote_paths = [Path(name) for name in list_repo_files(model)]
    for pattern in (*TORCH_WEIGHT_PATTERNS, ONNX_WEIGHTS_FILE):
        if any(path.match(pattern) for path in remote_paths):
            snapshot_download(model, allow_patterns=list(CONFIG_AND_TOKENIZER_PATTERNS))
            return Path(snapshot_download(model, allow_patterns=pattern))
    raise FileNotFoundError("the repository has no safetensors, PyTorch or ONNX weights")
