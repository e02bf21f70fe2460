"""Typed settings, and the jobs that follow from them. Every cluster job imports this: keep it light."""
