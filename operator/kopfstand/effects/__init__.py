"""All that a pass does to the world, and the clock. `protocol` is the interface.

It has three forms: `live`, `dry_run` for `plan`, and `testing/given.py` for `call`. A pass never asks which
one it has.
"""
