"""Turns dialogues into arrays: tokenizers, the featuriser, stored examples and packing."""
