"""Fitting and measuring. Arrays in, arrays out."""
