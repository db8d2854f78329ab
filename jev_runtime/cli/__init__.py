"""The `jev-serve` command. The service imports nothing from here."""
