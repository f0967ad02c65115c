"""Where models and data come from: names, the Hub, downloads and the cache."""
