"""Answering the API server's calls to the operator."""
