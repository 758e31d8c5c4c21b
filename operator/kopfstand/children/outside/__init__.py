"""Children outside Kubernetes.

`home` keeps their inventory, `stated` finds the call that one of them needs, and `resource` makes the calls.
"""
