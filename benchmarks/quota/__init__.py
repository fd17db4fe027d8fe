"""How much of a hidden quota is used, and how fairly."""
