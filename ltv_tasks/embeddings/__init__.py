"""Text embeddings of items."""
