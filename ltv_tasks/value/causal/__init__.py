"""The parts of a causal Q beside its baseline network: eCVR offsets, the immediate reward and the advantage."""
