apiVersion: demo.example.com/v1
kind: Vault
metadata:
  name: main
