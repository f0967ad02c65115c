"""What users see while a command runs, and when it ends."""
