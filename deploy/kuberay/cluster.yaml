# Needs KubeRay 1.5.1 or later, which makes the cluster's token and hands it to every pod.
# The Secret bulkfence-storage holds BULKFENCE_HOME and, unless the pods have a role, the AWS_* variables.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: bulkfence
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        securityContext: {runAsNonRoot: true}
        containers:
          - name: head
            image: bulkfence:0.3.0
            envFrom: [{secretRef: {name: bulkfence-storage}}]
            env:
              - {name: BULKFENCE_METRICS_HOST, value: 0.0.0.0}
              - {name: BULKFENCE_METRICS_PORT, value: "9464"}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: bulkfence, containerPort: 9464}
            resources:
              limits: {cpu: "2", memory: 6Gi}
  workerGroupSpecs:
    - groupName: engines
      replicas: 1
      minReplicas: 1
      maxReplicas: 10
      rayStartParams: {num-cpus: "4"}
      template:
        spec:
          securityContext: {runAsNonRoot: true}
          containers:
            - name: worker
              image: bulkfence:0.3.0
              envFrom: [{secretRef: {name: bulkfence-storage}}]
              resources:
                # Four engines of 2GiB, and the 30% that Ray takes for its object store.
                limits: {cpu: "4", memory: 13Gi}
