apiVersion: aws.example.com/v1
kind: Bucket
metadata: {name: invoices}
spec: {purpose: Invoices of the shop}
