"""The generated Helm chart, and CRDs as templates in any chart."""
