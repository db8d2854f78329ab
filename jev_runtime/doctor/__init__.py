"""`jev-serve doctor`: whether a machine can run a config, and whether a service answers well."""
