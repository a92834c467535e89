"""The one code path from raw columns to network inputs, for training and for ranking."""
