"""Stored vectors and regions."""
