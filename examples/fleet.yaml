apiVersion: fleet.example.com/v1
kind: App
metadata: {name: shop}
spec: {image: "shop:1", clusters: [east, west]}
