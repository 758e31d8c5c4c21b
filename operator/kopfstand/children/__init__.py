"""The children of one pass: stating them, comparing them, and deleting them.

Each child has a home, of which there are three sorts: `objects` in a cluster, things `outside` Kubernetes,
and `remote` clusters. `children` goes through all of them, and `deletions` carries out what the gate allows.
"""
