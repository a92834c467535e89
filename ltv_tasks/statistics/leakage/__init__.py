"""Tests of whether a column of users or items was computed from the log that it is meant to predict."""
