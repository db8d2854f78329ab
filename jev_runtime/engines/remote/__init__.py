"""A pool on someone else's server, over HTTP."""
