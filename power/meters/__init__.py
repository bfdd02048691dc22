"""One module per kind of power sensor."""
