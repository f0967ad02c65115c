"""Region features: converting them, and finding each caption's image."""
