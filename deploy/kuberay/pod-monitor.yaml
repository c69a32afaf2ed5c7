apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bulkfence
spec:
  selector:
    matchLabels: {ray.io/cluster: bulkfence, ray.io/node-type: head}
  podMetricsEndpoints:
    - {port: bulkfence, interval: 15s}
