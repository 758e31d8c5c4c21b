"""Decisions about a child that is an object in a cluster.

`intent` turns an object into what we apply, and `write` says how the server gets that. The other modules each
settle one question for those two.
"""
