# A monitored cluster on one machine. docs/cluster.md walks through it.
name: bulkfence

x-node: &node
  image: bulkfence:0.3.0
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  shm_size: 2gb
  restart: unless-stopped
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see docs/cluster.md}
    AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:?see docs/cluster.md}
    AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?see docs/cluster.md}
    AWS_ENDPOINT_URL: http://minio:9000
    BULKFENCE_HOME: s3://lake/warehouse
    BULKFENCE_ENGINES: ${BULKFENCE_ENGINES:-2}
    BULKFENCE_METRICS_HOST: 0.0.0.0
    BULKFENCE_METRICS_PORT: 9464

services:
  head:
    <<: *node
    command: [start-node, head, --dashboard-host, 0.0.0.0]
    ports: ["127.0.0.1:8265:8265"]
    depends_on: [minio]

  worker:
    <<: *node
    command: [start-node, "head:6379"]
    deploy: {replicas: 2}
    depends_on: [head]

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder at the top of its data is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/lake && exec minio server /data"]
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?see docs/cluster.md}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?see docs/cluster.md}
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["lake:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
      - --web.user-assets=/etc/prometheus/user # which is where the alerts' links lead
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../docs/runbook.md:/etc/prometheus/user/runbook.txt:ro
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/cluster.md}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../dashboards/provisioning:/etc/grafana/provisioning:ro
      - ../dashboards/grafana:/var/lib/grafana/dashboards:ro

volumes:
  lake:
