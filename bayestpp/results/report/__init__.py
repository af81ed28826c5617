"""A fit as one HTML page: its findings in plain words, and then its diagnostics."""
