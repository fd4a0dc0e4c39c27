"""The web console: pages drawn on the server, over the same functions and roles as the API."""
