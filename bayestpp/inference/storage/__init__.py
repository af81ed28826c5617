"""Values as arrays and JSON, and whole files: what saved fits and checkpoints share."""
