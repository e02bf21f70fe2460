"""One function for each rule: the only place where settings, files and science meet."""
