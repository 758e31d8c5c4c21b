"""`verify`: running an author's steps again and again, disturbed, and comparing where they end.

`plan` lists the disturbances, `trial` makes one run, `states` compares runs, and `verifier` joins them. In a
run, `tap` sees and disturbs what the operator does, and `world` plays the rest of the cluster. Only the
`driver` differs between an operator in this process (`in_process`) and any other (`command`, behind `proxy`).
"""
