"""From built steps to the replay buffer."""
