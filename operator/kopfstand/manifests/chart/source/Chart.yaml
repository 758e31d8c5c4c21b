apiVersion: v2
name: OPERATOR
description: The OPERATOR operator and its CRDs.
type: application
version: 0.1.0
appVersion: "0.1.0"
