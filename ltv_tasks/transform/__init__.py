"""Runs the dbt project over the stale days, and reads the marts that it built."""
