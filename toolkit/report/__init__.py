"""The study as a page, tables and figures."""
