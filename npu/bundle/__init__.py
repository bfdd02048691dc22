"""The folder that a converter writes and an executor loads."""
