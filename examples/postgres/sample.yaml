apiVersion: postgres.example.com/v1
kind: PostgresRole
metadata: {name: shop}
spec: {login: shop, rotateEvery: 86400}
---
apiVersion: postgres.example.com/v1
kind: PostgresDatabase
metadata: {name: shop}
spec: {name: shop, owner: shop}
