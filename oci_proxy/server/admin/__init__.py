"""Managing keys over HTTP: the admin API, people's own routes, and the console's sign-in."""
