"""One mechanism for every output and cache entry: what made it, whether it is current, and how it is put in place."""
