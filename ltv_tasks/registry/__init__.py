"""Immutable, versioned artifacts, and which of them is the champion."""
