"""Statistical methods that several packages share."""
