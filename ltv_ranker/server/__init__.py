"""The ranker over HTTP."""
