"""Makes a request acceptable to a model, and undoes that in the reply. No I/O."""
