"""Decides which request runs next, and steps the runner at the governor's pace."""
