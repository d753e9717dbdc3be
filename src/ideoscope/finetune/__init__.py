"""The fine-tuning study: a topic tree, training examples for each side, LoRA adapters, and their measured effects."""
