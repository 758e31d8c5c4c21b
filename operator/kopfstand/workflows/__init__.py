"""Workflows: procedures whose steps survive a crash, because each is in the record before it is taken.

`workflows` decides whether a run is due, `steps` replays and records the steps of one run, `actions` and
`jobs` take them, and `run` is what the author's function is given.
"""
