"""Vocabularies, and the vectors that stand for their words."""
