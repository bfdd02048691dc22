"""A small broker for MQTT 3.1.1 and 5, held to Mosquitto's behaviour. The libraries lack one version or the other."""
