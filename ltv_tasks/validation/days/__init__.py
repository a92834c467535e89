"""Checks of a loaded day, alone and against its baseline of earlier days."""
