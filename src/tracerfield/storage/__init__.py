"""Zarr blocks, model files, and where they lie."""
