"""Grouping personas into themes, and comparing the themes."""
