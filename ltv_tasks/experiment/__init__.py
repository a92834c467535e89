"""The plan and the readout of an A/B test: the users in each group, their metrics, and sequentially valid intervals."""
