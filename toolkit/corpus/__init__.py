"""Corpora: reading them, finding words in them and sampling them."""
