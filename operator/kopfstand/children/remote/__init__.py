"""Other clusters, during one pass.

`access` turns a Secret into a site, `home` keeps the children in one cluster, `homes` goes through all that
the record names, and `cluster` is what the handler is given.
"""
