"""From tables to sentences, pictures and pages."""
