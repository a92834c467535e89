"""From the user's landed files to typed, de-duplicated days."""
