"""Tries on a real tenancy the rules that are not known for sure. The server never imports this package."""
