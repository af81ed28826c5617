"""MOCHA: its description, networks, law and Pyro program."""
