# A large model on one GPU. It needs a claim called models, and a node with an NVIDIA GPU.
apiVersion: overseer.quanxiang.cloud.io/v1alpha1
kind: Serving
metadata:
  name: assistant
  namespace: default
spec:
  replicas: 1
  # There is no second GPU for a new pod to start on, so the old one goes first.
  strategy: {type: Recreate}
  # Loading the weights is slow.
  progressDeadlineSeconds: 1800
  service:
    ports:
      - {name: http, port: 80, targetPort: 8000}
  template:
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
    containers:
      - name: server
        image: vllm/vllm-openai:v0.11.0
        args: [--model, /models/current]
        resources:
          limits: {nvidia.com/gpu: "1"}
        readinessProbe:
          httpGet: {path: /health, port: 8000}
        volumeMounts:
          - {name: models, mountPath: /models, readOnly: true}
          - {name: shm, mountPath: /dev/shm}
    volumes:
      - name: models
        persistentVolumeClaim: {claimName: models}
      - name: shm
        emptyDir: {medium: Memory}
