apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: notes.corpus.example.com}
spec:
  group: corpus.example.com
  scope: Namespaced
  names: {kind: Note, plural: notes}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, required: [text], properties: {text: {type: string}}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
