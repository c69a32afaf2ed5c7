apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bulkfence
  # kube-prometheus-stack takes only the monitors that bear the name of its Helm release.
  labels: {release: prometheus}
spec:
  selector:
    matchLabels: {ray.io/cluster: bulkfence, ray.io/node-type: head}
  podMetricsEndpoints:
    - {port: bulkfence, interval: 15s}
