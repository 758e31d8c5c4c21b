"""`verify`: running an author's steps again and again, disturbed, and comparing where they end.

`plan` lists the disturbances, `trial` makes one run, `states` compares runs, and `verifier` joins them.
"""
