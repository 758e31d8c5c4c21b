apiVersion: v2
name: OPERATOR
description: The OPERATOR operator and its CRDs.
type: application
kubeVersion: ">=1.30.0-0"
version: 0.1.0
appVersion: "0.1.0"
