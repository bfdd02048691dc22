"""Text in, text out: chat, sampling, the daemon, MQTT and the command line."""
