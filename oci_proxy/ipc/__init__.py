"""How the processes of one server talk: a question on a topic, and its answer, over a Unix socket."""
