"""Event tables: the container, its readers and the bundled flights."""
