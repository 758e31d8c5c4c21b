"""What is generated from the declarations: CRDs, RBAC and the Helm chart."""
