"""Where the IR's keys and values lie while it runs."""
