"""The commands. Their arguments become records here."""
