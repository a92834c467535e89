"""Thompson sampling with information sharing."""
