"""From rows of text to pooled vectors."""
