"""Checks of days, tuples, value models and posteriors, and the Great Expectations suites that validate them."""
