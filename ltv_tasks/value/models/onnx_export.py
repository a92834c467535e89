"""Exporting a trained model to ONNX, so that ranking needs no torch and computes exactly what was trained."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from onnxscript import ir
from torch.export import Dim

from ltv_ranker.artifacts.value_format import NETWORK_FILE, ONNX_INPUT_NAMES
from ltv_ranker.features.inputs import NetworkInputs
from ltv_tasks.value.models.q_model import QModel

# The inputs' first dimensions, which vary independently: all candidates may share one row of state.
ROW_DIMENSIONS = NetworkInputs(
    numbers="states",
    codes="states",
    item="candidates",
    log_ecvr="candidates",
    recent_item="states",
    recent_facts="states",
    item_numbers="items",
    item_codes="items",
)
# torch.export specializes on a size of 0 or 1, and may identify dimensions of equal size.
EXAMPLE_ROW_COUNTS = {"states": 2, "candidates": 3, "items": 4}


def export_onnx(model: QModel, example_inputs: NetworkInputs, directory: Path) -> None:
    """Write the graph of `model` into `directory`. `example_inputs` gives the dtypes and all sizes but the first."""
    tensors = tuple(
        torch.from_numpy(np.zeros((EXAMPLE_ROW_COUNTS[dimension], *values.shape[1:]), values.dtype))
        for values, dimension in zip(example_inputs, ROW_DIMENSIONS, strict=True)
    )
    dimensions = {name: Dim(name) for name in EXAMPLE_ROW_COUNTS}
    dynamic_shapes = {"tensors": tuple({0: dimensions[name]} for name in ROW_DIMENSIONS)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each optional package that is not installed
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model.eval(), tensors, input_names=ONNX_INPUT_NAMES, dynamic_shapes=dynamic_shapes, verbose=False
        )
    assert program is not None
    graph = program.model.graph
    for unused_input in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(unused_input)
    # The metadata holds stack traces, with the paths of the training host.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    program.save(directory / NETWORK_FILE, external_data=False)
