"""The logic of the service. Nothing in this package imports Ray."""
