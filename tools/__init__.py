"""Tools for the checkout, which are not installed with the package."""
