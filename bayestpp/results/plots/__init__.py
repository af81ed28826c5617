"""Figures of a fit. Matplotlib is slow to import, so `Fit` imports these when it first draws."""
