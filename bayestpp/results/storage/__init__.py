"""A fit as one netCDF file that holds data and no code."""
