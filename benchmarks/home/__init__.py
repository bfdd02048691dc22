"""Commands for a house: how many a model gets right, and what holding it to the house costs."""
