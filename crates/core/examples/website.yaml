apiVersion: example.flotilla.dev/v1
kind: Website
metadata:
  name: hello
spec:
  content: hello
  replicas: 2
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  index.html: Hello
