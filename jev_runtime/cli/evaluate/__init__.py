"""`jev-serve evaluate` and `calibrate`: the service's answers against a file's labels."""
