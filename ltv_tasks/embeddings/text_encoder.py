"""Encoding texts with a BERT-family model: in torch on a GPU, else in ONNX Runtime.

Texts of equal token count are batched together. That needs no padding and no attention mask, and a
text's vector does not depend on the others in its batch.
"""

import os
from collections.abc import Sequence

import numpy as np

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.embeddings.model_export import GRAPH_FILE, TOKENIZER_FILE, export_model
from ltv_tasks.embeddings.model_files import has_torch_weights, resolve_model_directory
from ltv_tasks.embeddings.model_head import ModelHead
from ltv_tasks.embeddings.networks import load_onnx_network, load_torch_network
from ltv_tasks.settings.bandit import TextSettings

# huggingface_hub reads this when it is imported.
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

CPU_BATCH_TOKENS = 512
GPU_BATCH_TOKENS = 32_768


class TextEncoder:
    """The model that `settings` names, downloaded and exported on first use.

    Raises:
        InvalidInputError: The model cannot be downloaded, exported or loaded, or has a module that is not supported.
    """

    def __init__(self, settings: TextSettings) -> None:
        import torch
        from tokenizers import Tokenizer

        try:
            model_directory = resolve_model_directory(settings.model)
            self._head = ModelHead.load(model_directory)
            export_directory = export_model(model_directory, settings)
            self._tokenizer = Tokenizer.from_file(str(export_directory / TOKENIZER_FILE))
            self._unpooled_token_count = self._head.count_unpooled_tokens(self._tokenizer)
            if torch.cuda.is_available() and has_torch_weights(model_directory):
                self._network = load_torch_network(model_directory, "cuda")
                self._batch_tokens = GPU_BATCH_TOKENS
            else:
                self._network = load_onnx_network(export_directory / GRAPH_FILE)
                self._batch_tokens = CPU_BATCH_TOKENS
        except Exception as error:  # huggingface_hub, transformers and ONNX Runtime share no error type
            raise InvalidInputError(
                f"The text model {settings.model!r} could not be loaded: {error}\n"
                "Set `model` under [text] in ltv.toml to a Hugging Face name that this host can download or to a "
                "local directory, or give the items an `embedding` column."
            ) from error

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a float32 row of length 1 for each of `texts`."""
        encodings = self._tokenizer.encode_batch_fast([self._head.prepare_text(text) for text in texts])
        token_ids = [encoding.ids for encoding in encodings]
        token_counts = np.array([len(ids) for ids in token_ids])
        order = np.argsort(token_counts, kind="stable")
        vector_batches = []
        for rows in np.split(order, np.flatnonzero(np.diff(token_counts[order])) + 1):
            batch_size = max(1, self._batch_tokens // int(token_counts[rows[0]]))
            for start in range(0, len(rows), batch_size):
                batch = np.array([token_ids[row] for row in rows[start : start + batch_size]], np.int64)
                states = self._network(batch)[:, self._unpooled_token_count :]
                vector_batches.append(self._head.compute_vectors(states))
        return np.vstack(vector_batches)[np.argsort(order)]
