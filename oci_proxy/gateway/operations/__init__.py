"""What a request can ask for. `decoding` turns each API's body into one of these operations."""
