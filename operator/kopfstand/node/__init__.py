"""A node for the embedded control plane, whose containers are local processes or stand-ins. It is no sandbox.

It does what a kubelet, kube-proxy, the cluster's DNS and a storage driver would. `pod` and `container` take a
pod through its life, `programs` runs it, `network` and `services` connect it, `volumes` and `claims` give it
files, and `server` answers the API server's requests for logs, exec and port-forward.
"""
