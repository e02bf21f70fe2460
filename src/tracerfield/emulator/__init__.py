"""Networks that paint tracers on dark matter."""
