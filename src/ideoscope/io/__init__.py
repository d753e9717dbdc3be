"""File readers, file writers and size limits."""
