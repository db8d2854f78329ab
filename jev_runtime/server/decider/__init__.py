"""`Decider`: the core, with the limits, pools and profiles that the settings give it."""
