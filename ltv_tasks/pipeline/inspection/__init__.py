"""`ltv inspect`: what a sample of a source would load as, and the settings that load it."""
