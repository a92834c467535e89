"""Data generators, reference implementations and servers that tests share."""
