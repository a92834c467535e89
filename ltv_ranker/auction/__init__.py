"""Winners, prices, slots and experiment groups."""
