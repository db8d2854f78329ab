"""The Ray Serve application, and the launcher that runs it on one machine."""
