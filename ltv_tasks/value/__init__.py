"""The long-term value model: its training data, its networks and its training."""
