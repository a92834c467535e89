"""Validating loaded days, and recording the state of each in the partition index."""
