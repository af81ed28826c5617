"""Array functions that look forward from a history, or back from an event to its causes."""
