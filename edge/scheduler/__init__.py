"""Decides which request runs next, and steps the engine at the governor's pace."""
