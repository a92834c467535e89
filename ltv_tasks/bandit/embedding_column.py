"""One column of the items' embeddings, as unit vectors and as their leading principal components."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ltv_tasks.bandit.sampling import sample_indices
from ltv_tasks.embeddings.item_embeddings import iterate_vector_blocks
from ltv_tasks.statistics.pca import fit_principal_components

MAX_COMPONENTS = 64
MIN_COMPONENT_VARIANCE = 1e-6
SAMPLE_ROWS = 8192


@dataclass(frozen=True)
class EmbeddingProjection:
    """A linear projection of embeddings onto fewer dimensions.

    Attributes:
        mean: [dimension]
        axes: [dimension, component]
    """

    mean: np.ndarray
    axes: np.ndarray

    @property
    def width(self) -> int:
        """The number of components."""
        return self.axes.shape[1]

    def project_embeddings(self, unit_embeddings: np.ndarray) -> np.ndarray:
        """Map `unit_embeddings` from [item, dimension] to [item, component]."""
        return (unit_embeddings - self.mean) @ self.axes


@dataclass(frozen=True)
class EmbeddingColumn:
    """The embeddings of one column of an items table.

    Attributes:
        vectors: Fixed-size lists, in the table's order. An item without an embedding has null.
        rows_by_table_index: For each row of the table, the item's row in the catalog.
    """

    vectors: pa.ChunkedArray
    rows_by_table_index: np.ndarray

    def iterate_unit_embeddings(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, in blocks, the rows of the items that have an embedding, and those embeddings scaled to length 1."""
        for table_indices, vectors in iterate_vector_blocks(self.vectors):
            yield self.rows_by_table_index[table_indices], normalize_rows(vectors)

    def get_unit_embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return the embeddings of the distinct `rows`, scaled to length 1. An item without one has zeros."""
        output_index_by_row = np.full(len(self.vectors), -1)
        output_index_by_row[rows] = np.arange(len(rows))
        unit_embeddings = np.zeros((len(rows), self.vectors.type.list_size), np.float32)
        for table_indices, vectors in iterate_vector_blocks(self.vectors):
            output_indices = output_index_by_row[self.rows_by_table_index[table_indices]]
            is_selected = output_indices >= 0
            unit_embeddings[output_indices[is_selected]] = normalize_rows(vectors[is_selected])
        return unit_embeddings

    def fit_projection(self) -> EmbeddingProjection:
        """Fit the leading principal components of a sample of the embeddings, scaled to a total variance of 1."""
        embedded_rows = np.sort(self.rows_by_table_index[self.vectors.is_valid().to_numpy()])
        sample = self.get_unit_embeddings(embedded_rows[sample_indices(len(embedded_rows), SAMPLE_ROWS)])
        components = fit_principal_components(sample, MAX_COMPONENTS)
        is_kept = components.variances > MIN_COMPONENT_VARIANCE
        axes = components.axes[:, is_kept] / np.sqrt(components.variances[is_kept].sum())
        return EmbeddingProjection(components.mean.astype(np.float32), axes.astype(np.float32))


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return each row of `vectors` scaled to length 1. A row of zeros is unchanged."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-30)[:, None]
