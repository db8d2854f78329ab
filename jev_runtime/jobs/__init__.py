"""What the commands do with a file and a running service."""
