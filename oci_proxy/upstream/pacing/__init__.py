"""Learns OCI's hidden quotas from its 429s, and shares them out in turns."""
