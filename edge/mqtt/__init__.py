"""The MQTT interface, for the daemon and for those who ask it."""
