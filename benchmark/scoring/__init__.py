"""Counts, the scores made from them, and the file that holds them."""
