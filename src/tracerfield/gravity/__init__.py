"""Dark-matter boxes by 2LPT and FastPM steps."""
