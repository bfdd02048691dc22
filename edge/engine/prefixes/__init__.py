"""Prompts that were read before: kept in memory, moved after an edit, and saved across restarts."""
