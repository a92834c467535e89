"""Listing the user's files, and opening each format as a table."""
