"""The Q-networks, with their targets and losses."""
