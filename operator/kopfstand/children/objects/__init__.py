"""Children that are objects in a cluster, be it the operator's own or another.

`home` keeps track of what a pass has stated, `intent` turns an object into what we apply, and `writer` makes
the server have it. The other modules each settle one question for those three.
"""
