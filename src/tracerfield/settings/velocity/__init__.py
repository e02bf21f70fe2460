"""The velocity study's settings, jobs and costs."""
