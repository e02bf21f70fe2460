"""Cosmology from 3-D galaxy and 21 cm maps. The functions for scripts are in `tracerfield.api`."""

__version__ = "0.4.0"
