"""Readers for data sets and libraries, in the layouts that their makers ship."""
