"""HTTP only: it reads requests, hands them to the gateway, and frames the replies."""
