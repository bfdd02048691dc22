"""The KV of earlier prompts: kept in memory, moved after an edit, and saved across restarts."""
