"""Lays the service, its software, its settings and a model into a root tree."""
