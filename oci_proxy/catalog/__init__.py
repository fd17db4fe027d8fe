"""Which models there are, and what each family accepts."""
