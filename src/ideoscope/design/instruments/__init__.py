"""Questionnaires: the built-in ones and users' files."""
