"""Ollama's and OpenAI's HTTP interfaces, over the same queue as MQTT."""
