"""`kopfstand dev`: the inner loop.

`command` owns the control plane, and reacts to each save. Every version of the author's code runs in a
process of its own: `worker` is what that process does, and `reloader` starts and ends them. `board` follows
the objects, and `screen` shows it all.
"""
