"""Importing answers that were collected elsewhere."""
