"""A text model's forward pass, in torch or in ONNX Runtime. Each library is imported on first use."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch

# Maps unpadded token ids, [text, token], to hidden states, [text, token, dimension].
type TokenNetwork = Callable[[np.ndarray], np.ndarray]


def load_torch_module(model_directory: Path) -> torch.nn.Module:
    """Load the model in `model_directory` as a module that maps `input_ids` to the last hidden states."""
    import torch
    from transformers import AutoModel

    class HiddenStateModule(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(model_directory, dtype=torch.float32, trust_remote_code=False)

        def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids=input_ids).last_hidden_state

    return HiddenStateModule().eval()


def load_torch_network(model_directory: Path, device: str) -> TokenNetwork:
    """Load the model in `model_directory` onto the torch `device`."""
    import torch

    module = load_torch_module(model_directory).to(device)

    @torch.inference_mode()
    def compute_hidden_states(token_ids: np.ndarray) -> np.ndarray:
        return module(torch.from_numpy(token_ids).to(device)).cpu().numpy()

    return compute_hidden_states


def load_onnx_network(graph_path: Path) -> TokenNetwork:
    """Load the ONNX graph at `graph_path` for the CPU."""
    import onnxruntime
    import torch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # follows OMP_NUM_THREADS, which ONNX Runtime ignores
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # On a CPU, fusing the residual addition with the layer normalization slows the default model by about 9%.
    session = onnxruntime.InferenceSession(
        graph_path, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )
    input_names = [graph_input.name for graph_input in session.get_inputs()]

    def compute_hidden_states(token_ids: np.ndarray) -> np.ndarray:
        # A graph that is published with a model can also require the mask and the token types.
        inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }
        return session.run(None, {name: inputs[name] for name in input_names})[0]

    return compute_hidden_states
