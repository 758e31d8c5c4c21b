apiVersion: v2
name: kopfstand-ingress
description: The kopfstand-ingress operator and its CRDs.
type: application
kubeVersion: ">=1.30.0-0"
version: "0.3.0"
appVersion: "0.3.0"
