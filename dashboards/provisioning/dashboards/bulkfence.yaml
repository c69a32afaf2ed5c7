apiVersion: 1
providers:
  - name: bulkfence
    folder: bulkfence
    type: file
    options: {path: /var/lib/grafana/dashboards}
