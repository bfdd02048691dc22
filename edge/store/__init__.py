"""The local store of models: from a name to a bundle for a board, fetched and converted once."""
