"""Reports on one fine-tuning study, and comparisons of several."""
