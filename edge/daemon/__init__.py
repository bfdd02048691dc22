"""The long-running service: its queue, its worker and its telemetry."""
