"""What every process does the same way: settings, start-up, heartbeats and shutdown."""
