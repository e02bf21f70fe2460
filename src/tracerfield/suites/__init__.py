"""The files of published simulation suites."""
