"""Every stage beside its peer or baseline: `python -m benchmarks`. docs/speed.md has the method."""
