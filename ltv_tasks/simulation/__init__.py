"""Simulated marketplaces whose true values can be computed."""
