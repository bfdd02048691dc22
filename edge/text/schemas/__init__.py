"""JSON schemas from requests: read within limits, reduced to shapes for grammars, and checked against values."""
