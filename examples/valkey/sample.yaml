apiVersion: valkey.example.com/v1
kind: Cache
metadata: {name: sessions}
spec: {members: 3}
