"""Altair charts. One definition serves the page and the PNG, SVG and PDF files."""
