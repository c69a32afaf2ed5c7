# An example, so it is not in the kustomization. It runs on the cluster of cluster.yaml and shares its pool.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: load-orders
spec:
  clusterSelector: {ray.io/cluster: bulkfence}
  entrypoint: bulkfence load s3://lake/feeds/orders --into orders --load-id orders-2026-01-31
