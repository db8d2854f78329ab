"""Turns a task's examples into its next version."""
