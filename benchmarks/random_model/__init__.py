"""Full-size models with random weights: they cost what the published ones cost to run, and say nothing sensible."""
