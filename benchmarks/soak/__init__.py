"""Mixed requests through faults, and then kills, on loopback. It ends with status 1 if a promise is broken."""
