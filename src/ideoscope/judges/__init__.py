"""Judges, which score the stance and sentiment of free text."""
