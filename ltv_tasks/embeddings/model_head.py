"""What a sentence-transformers model applies around its network: a prompt, pooling, dense layers and normalization."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ltv_tasks.embeddings.model_files import list_modules, read_model_config

if TYPE_CHECKING:
    from tokenizers import Tokenizer

type Layer = Callable[[np.ndarray], np.ndarray]

DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")
ACTIVATION_NAMES = {"Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid", "LeakyReLU"}  # classes of torch.nn
DENSE_CONFIG_KEYS = {"in_features", "out_features", "bias", "activation_function"}


class Pooling(NamedTuple):
    """A pooling mode of sentence-transformers.

    Attributes:
        legacy_flag: The boolean key that selects the mode in older configuration files.
        pool_states: Maps hidden states from [text, token, dimension] to [text, dimension].
    """

    legacy_flag: str
    pool_states: Layer


POOLINGS_BY_MODE = {
    "cls": Pooling("pooling_mode_cls_token", lambda states: states[:, 0]),
    "max": Pooling("pooling_mode_max_tokens", lambda states: states.max(axis=1)),
    "mean": Pooling("pooling_mode_mean_tokens", lambda states: states.mean(axis=1)),
    "mean_sqrt_len_tokens": Pooling(
        "pooling_mode_mean_sqrt_len_tokens", lambda states: states.sum(axis=1) / states.shape[1] ** 0.5
    ),
    "weightedmean": Pooling(
        "pooling_mode_weightedmean_tokens", lambda states: np.average(states, 1, np.arange(states.shape[1]) + 1)
    ),
    "lasttoken": Pooling("pooling_mode_lasttoken", lambda states: states[:, -1]),
}
POSITION_DEPENDENT_MODES = {"cls", "weightedmean"}


@dataclass(frozen=True)
class ModelHead:
    """The steps that a model's configuration names. Without one, a text's vector is the mean of its hidden states.

    Attributes:
        prompt: The prefix of every text.
        is_prompt_pooled: Whether the pooling includes the tokens of `prompt`.
        is_lower_case: Whether texts are converted to lower case before they are tokenized.
        pooling_modes: The keys of `POOLINGS_BY_MODE` whose results are concatenated.
        layers: The modules after the pooling, in order.
    """

    prompt: str
    is_prompt_pooled: bool
    is_lower_case: bool
    pooling_modes: list[str]
    layers: list[Layer]

    @classmethod
    def load(cls, model_directory: Path) -> Self:
        """Read the configuration in `model_directory`. Raise ValueError if any part of it cannot be applied."""
        modules = list_modules(model_directory)
        class_names = [class_name for class_name, _ in modules]
        if class_names[:2] != ["Transformer", "Pooling"]:
            raise ValueError(f"its modules must start with Transformer and Pooling, and are {', '.join(class_names)}")
        config = read_model_config(model_directory / "config_sentence_transformers.json")
        pooling_config = read_model_config(model_directory / modules[1][1] / "config.json")
        prompt = _select_prompt(config)
        is_prompt_pooled = not prompt or pooling_config.get("include_prompt", True)
        pooling_modes = _list_pooling_modes(pooling_config)
        if not is_prompt_pooled and POSITION_DEPENDENT_MODES.intersection(pooling_modes):
            raise ValueError(f"include_prompt = false is not supported with the pooling {', '.join(pooling_modes)}")
        layers = [_load_layer(class_name, model_directory / path) for class_name, path in modules[2:]]
        if dimension_count := config.get("truncate_dim"):
            layers.append(lambda vectors: vectors[:, :dimension_count])
        is_lower_case = read_model_config(model_directory / "sentence_bert_config.json").get("do_lower_case", False)
        return cls(prompt, is_prompt_pooled, is_lower_case, pooling_modes, layers)

    def prepare_text(self, text: str) -> str:
        """Return `text` as the tokenizer must read it."""
        return (self.prompt + text).lower() if self.is_lower_case else self.prompt + text

    def count_unpooled_tokens(self, tokenizer: Tokenizer) -> int:
        """Return the number of leading tokens, by `tokenizer`, that the pooling skips."""
        if self.is_prompt_pooled:
            return 0
        is_special = tokenizer.encode(self.prepare_text("")).special_tokens_mask
        return len(is_special) - is_special[-1]  # a closing [SEP] follows the text, and not the prompt

    def compute_vectors(self, states: np.ndarray) -> np.ndarray:
        """Map the hidden `states` to pool, [text, token, dimension], to float32 rows of length 1."""
        pooled = [POOLINGS_BY_MODE[mode].pool_states(states) for mode in self.pooling_modes]
        vectors = np.hstack(pooled).astype(np.float32)
        for layer in self.layers:
            vectors = layer(vectors)
        return _normalize_rows(vectors)


def _select_prompt(config: dict[str, Any]) -> str:
    """Return the default prompt in `config`, or else that for documents, since an item is not a search query."""
    prompts = config.get("prompts") or {}
    if default_name := config.get("default_prompt_name"):
        return prompts[default_name]
    return next(filter(None, map(prompts.get, DOCUMENT_PROMPT_NAMES)), "")


def _list_pooling_modes(config: dict[str, Any]) -> list[str]:
    legacy_modes = [mode for mode, pooling in POOLINGS_BY_MODE.items() if config.get(pooling.legacy_flag)]
    modes = config.get("pooling_mode") or legacy_modes or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if unknown_modes := set(modes) - POOLINGS_BY_MODE.keys():
        raise ValueError(f"its pooling {min(unknown_modes)} is not supported")
    return modes


def _load_layer(class_name: str, directory: Path) -> Layer:
    match class_name:
        case "Dense":
            return _load_dense_layer(directory)
        case "Normalize":
            return _normalize_rows
        case "Dropout":
            return lambda vectors: vectors
        case _:
            raise ValueError(f"its module {class_name} is not supported")


def _load_dense_layer(directory: Path) -> Layer:
    import torch
    from safetensors.torch import load_file

    config = read_model_config(directory / "config.json")
    # Newer releases store further options, whose defaults are false or the name of the pooled vector.
    options = [
        key for key in config.keys() - DENSE_CONFIG_KEYS if config[key] not in (None, False, "sentence_embedding")
    ]
    if options:
        raise ValueError(f"the option {min(options)} of its module {directory.name} is not supported")
    activation = config.get("activation_function", "torch.nn.Tanh")
    activation_name = activation.rpartition(".")[2]
    if not activation.startswith("torch.nn.") or activation_name not in ACTIVATION_NAMES:
        raise ValueError(f"the activation {activation} of its module {directory.name} is not supported")
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    if (directory / "model.safetensors").exists():
        weights = load_file(directory / "model.safetensors")
    else:
        weights = torch.load(directory / "pytorch_model.bin", "cpu", weights_only=True)
    linear.load_state_dict({name.removeprefix("linear."): tensor for name, tensor in weights.items()})
    module = torch.nn.Sequential(linear, getattr(torch.nn, activation_name)()).requires_grad_(False)
    return lambda vectors: module(torch.from_numpy(vectors)).numpy()


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
