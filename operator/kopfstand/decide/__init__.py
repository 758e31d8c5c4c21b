"""The decisions of a pass. Each is a function from what is known to a named value, with no I/O and no clock.

`phase` says what an object needs, `objects` what to write for a child, `external` what to call for an outside
resource, `runs` how a workflow goes on, `gate` what may be deleted, and `problems` how the pass ends.
"""
