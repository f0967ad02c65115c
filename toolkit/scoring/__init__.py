"""Agreement between vectors and human judgments."""
