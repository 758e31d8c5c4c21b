apiVersion: postgres.example.com/v1
kind: PostgresSchema
metadata: {name: shop}
spec:
  database: shop
  claim: backups
  migration: {revision: 1, sql: "CREATE TABLE orders (item text)"}
