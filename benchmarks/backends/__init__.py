"""The runtimes that are compared, behind one interface."""
