"""The network body, which combines the user's state and history with the candidate item (Xu et al., sections 3, 5)."""

from itertools import pairwise
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from ltv_ranker.features.encoders import TableEncoder
from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.pipeline import FeatureEncoding

ITEM_EMBEDDING_WIDTH = 16
EVENT_ATTRIBUTE_COUNT = 3  # age in days, clicked, converted


class FeatureEmbedding(nn.Module):
    """A linear map of the numbers of `encoder` plus one vector for each of its categories, to `width` outputs.

    The category vectors start at zero. That of code 0, a missing, rare or new category, stays zero.
    """

    def __init__(self, encoder: TableEncoder, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(max(len(encoder.number_names), 1), width)
        self.has_categories = bool(encoder.categories)
        vectors = torch.zeros(len(encoder.code_names), width)
        self.category_vectors = nn.Parameter(vectors, requires_grad=self.has_categories)

    @override
    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Embed `numbers`, [row, number], and `codes`, [row, category], as [row, width]."""
        embedding = self.linear(numbers)
        return embedding + self.sum_category_vectors(codes) if self.has_categories else embedding

    def sum_category_vectors(self, codes: Tensor) -> Tensor:
        """Sum the vectors of `codes`, [row, category], to [row, width]."""
        return _gather_rows(_prepend_zero_row(self.category_vectors), codes.T).sum(0)


class SequenceEncoder(nn.Module):
    """A sum of the embeddings of the last `event_count` items, weighted by position, age and outcome.

    Each dimension has its own weights, so that some can represent the last item and others a long-term preference.
    The weights are not normalized, so that five impressions of one kind of item differ from one.
    """

    def __init__(self, event_count: int) -> None:
        super().__init__()
        decay_rates = torch.linspace(0.2, 0.9, ITEM_EMBEDDING_WIDTH)
        self.position_weights = nn.Parameter(decay_rates ** torch.arange(event_count)[:, None])
        self.attribute_weights = nn.Parameter(torch.zeros(EVENT_ATTRIBUTE_COUNT, ITEM_EMBEDDING_WIDTH))

    @override
    def forward(self, item_embeddings: Tensor, inputs: NetworkInputs) -> Tensor:
        """Encode the recent events of `inputs`, which index `item_embeddings`, as [state, width]."""
        age_days, outcomes = inputs.recent_facts.float().split([1, EVENT_ATTRIBUTE_COUNT - 1], -1)
        attributes = torch.cat([1 / age_days.clamp(min=1), outcomes], -1)
        weights = self.position_weights + attributes @ self.attribute_weights
        # A position without an event has the age 0, and indexes the row of zeros.
        rows = (inputs.recent_item + 1) * (age_days.squeeze(-1) > 0)
        return (weights * _gather_rows(_prepend_zero_row(item_embeddings), rows)).sum(1)


class NetworkBody(nn.Module):
    """The layers from the inputs that `encoding` describes to the last hidden layer, of widths `hidden_widths`."""

    def __init__(self, encoding: FeatureEncoding, hidden_widths: list[int]) -> None:
        super().__init__()
        self.state_embedding = FeatureEmbedding(encoding.state, hidden_widths[0])
        self.item_embedding = FeatureEmbedding(encoding.item, ITEM_EMBEDDING_WIDTH)
        self.candidate_projection = nn.Linear(ITEM_EMBEDDING_WIDTH, hidden_widths[0], bias=False)
        self.sequence_encoder = SequenceEncoder(encoding.window.event_count) if encoding.window.event_count else None
        if self.sequence_encoder:
            # Zero weights need no random initialization, which would advance the seeded generator.
            self.history_projection = nn.utils.skip_init(
                nn.Linear, 2 * ITEM_EMBEDDING_WIDTH, hidden_widths[0], bias=False
            )
            nn.init.zeros_(self.history_projection.weight)
        self.hidden_layers = nn.ModuleList(nn.Linear(*widths) for widths in pairwise(hidden_widths))

    @override
    def forward(self, inputs: NetworkInputs) -> Tensor:
        """Compute [candidate, width]. The state in `inputs` has one row a candidate, or one that all share."""
        item_embeddings = self.item_embedding(inputs.item_numbers, inputs.item_codes)
        candidate = _gather_rows(item_embeddings, inputs.item)
        row_count = candidate.shape[0]
        layer_inputs = [_broadcast_rows(inputs.numbers, row_count), candidate]
        weights = [self.state_embedding.linear.weight, self.candidate_projection.weight]
        if self.sequence_encoder:
            history = _broadcast_rows(self.sequence_encoder(item_embeddings, inputs), row_count)
            layer_inputs += [history, history * candidate]
            weights.append(self.history_projection.weight)
        # One matrix product for the whole first layer is faster than one for each of its inputs.
        hidden = functional.linear(torch.cat(layer_inputs, 1), torch.cat(weights, 1), self.state_embedding.linear.bias)
        if self.state_embedding.has_categories:
            hidden = hidden + _broadcast_rows(self.state_embedding.sum_category_vectors(inputs.codes), row_count)
        for layer in self.hidden_layers:
            hidden = layer(hidden.relu_())
        return hidden.relu_()


def create_zero_head(input_width: int, output_width: int) -> nn.Linear:
    """Create an output layer with zero weights, so that training starts from the best constant prediction."""
    head = nn.Linear(input_width, output_width)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def _prepend_zero_row(table: Tensor) -> Tensor:
    return functional.pad(table, (0, 0, 1, 0))


def _gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """Compute table[index]: as one node in the exported graph, and in training with the fastest gradient on a CPU."""
    if not torch.is_grad_enabled():
        return functional.embedding(index, table)
    rows = table.index_select(0, index.flatten().long())
    return rows if index.ndim == 1 else rows.unflatten(0, index.shape)


def _broadcast_rows(values: Tensor, row_count: int) -> Tensor:
    """Broadcast `values`, which has 1 or `row_count` rows, to `row_count` rows."""
    if not torch.compiler.is_exporting():
        return values.expand(row_count, -1)
    # torch.export would specialize expand() to one of the two cases. An index is valid for both.
    return functional.embedding(torch.arange(row_count).clamp(max=values.shape[0] - 1), values)
