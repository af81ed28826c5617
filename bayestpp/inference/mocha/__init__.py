"""Training MOCHA's networks, and inferring its graph."""
