"""Linear theory: spectra, growth and the halo mass function."""
