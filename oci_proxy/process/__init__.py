"""The server as a process: its sockets, its connections, its workers, and the signals that stop and reload it."""
