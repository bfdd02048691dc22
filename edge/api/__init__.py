"""The request, message, answer and error types, their limits, and their parsing. No I/O."""
