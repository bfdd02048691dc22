"""Picture bytes to the views that an encoder takes, and their places among a prompt's tokens."""
