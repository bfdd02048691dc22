"""Which token's keys and values lie where, for every executor."""
