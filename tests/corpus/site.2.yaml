apiVersion: planted.example.com/v1
kind: Site
metadata: {name: s}
spec: {text: b}
