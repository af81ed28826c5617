"""Array functions, compiled where hot. They know nothing of Pyro or pandas."""
