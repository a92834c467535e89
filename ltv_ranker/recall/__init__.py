"""Sampling items from the promoted posteriors."""
