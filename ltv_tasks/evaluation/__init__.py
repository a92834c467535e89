"""Offline evaluation: a model's accuracy, gain and cost, estimated from logs before launch."""
