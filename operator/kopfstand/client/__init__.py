"""Talking to the API server: credentials, transport, discovery, errors and the typed client."""
