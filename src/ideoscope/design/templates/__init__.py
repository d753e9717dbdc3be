"""Prompt templates: the built-in ones, and the code that renders them."""
