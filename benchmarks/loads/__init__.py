"""Memory and CPU under large and hostile requests: `make bench-loads`."""
