"""The moves of the exact sampler. Each takes a state and a generator, and changes the state."""
