apiVersion: v2
name: kopfstand-ingress
description: The kopfstand-ingress operator and its CRDs.
type: application
version: 0.1.0
appVersion: "0.1.0"
