"""Personas: the built-in set, PersonaHub and users' files."""
