"""Messages to tokens, and tokens to an answer."""
