"""Children that are objects in a cluster, be it the operator's own or another.

`home` keeps track of what a pass has stated, and `writer` makes the server have one child, as
`decide/objects` says.
"""
