"""From photos to region features."""
