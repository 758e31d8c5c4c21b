"""The embedded Kubernetes control plane, and the tools that come with it."""
