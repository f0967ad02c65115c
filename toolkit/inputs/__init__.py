"""Readers of the files that people make by hand: text, tables, word lists, pairs and norms."""
