"""One request in, one answer out, over a rolling cache."""
