"""Exporting a text model to an ONNX graph and a tokenizer file, which load without importing transformers."""

import logging
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ltv_tasks.embeddings.model_files import ONNX_WEIGHTS_FILE, get_model_identity, has_torch_weights, read_model_config
from ltv_tasks.embeddings.networks import load_onnx_network, load_torch_module
from ltv_tasks.settings.bandit import TextSettings

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"


def export_model(model_directory: Path, settings: TextSettings) -> Path:
    """Export the model in `model_directory` to the Hugging Face assets cache, unless it is there already.

    Returns:
        The directory of GRAPH_FILE and TOKENIZER_FILE. The tokenizer truncates to `settings.max_tokens`.

    Raises:
        ValueError: The exported graph's output differs from the model's.
    """
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    identity = get_model_identity(settings.model_copy(update={"model": str(model_directory)}))
    export_directory = cached_assets_path("ltv_tasks") / identity
    with FileLock(export_directory.with_suffix(".lock")):
        if not export_directory.exists():
            with TemporaryDirectory(dir=export_directory.parent) as parent_directory:
                temporary_directory = Path(parent_directory, "model")
                temporary_directory.mkdir()
                _save_tokenizer(model_directory, settings.max_tokens, temporary_directory / TOKENIZER_FILE)
                _save_graph(model_directory, temporary_directory / GRAPH_FILE)
                temporary_directory.rename(export_directory)
    return export_directory


def _save_tokenizer(model_directory: Path, max_tokens: int, path: Path) -> None:
    from transformers import AutoTokenizer

    pretrained_tokenizer = AutoTokenizer.from_pretrained(model_directory, trust_remote_code=False)
    token_limits = (
        pretrained_tokenizer.model_max_length,
        read_model_config(model_directory / "sentence_bert_config.json").get("max_seq_length"),
        read_model_config(model_directory / "config.json").get("max_position_embeddings"),
    )
    tokenizer = pretrained_tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(max_tokens, *filter(None, token_limits)))
    tokenizer.save(str(path))


def _save_graph(model_directory: Path, path: Path) -> None:
    import torch

    if not has_torch_weights(model_directory):
        shutil.copyfile(model_directory / ONNX_WEIGHTS_FILE, path)
        return
    module = load_torch_module(model_directory)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is not installed
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            (torch.full((2, 5), 4),),
            path,
            input_names=["input_ids"],
            dynamic_shapes={"input_ids": {0: "texts", 1: "tokens"}},
            verbose=False,
        )
        # An export can specialize on the example's shape or branches, so the graph is tested on another shape.
        token_ids = torch.arange(24).reshape(3, 8) + 4
        if not np.allclose(load_onnx_network(path)(token_ids.numpy()), module(token_ids).numpy(), atol=1e-2):
            raise ValueError("the output of the exported ONNX graph differs from the model's")
