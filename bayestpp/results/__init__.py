"""What a fit offers: tables, ArviZ data, scores and plots."""
