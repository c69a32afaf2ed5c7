# From the repository's root: docker build -f deploy/Dockerfile -t bulkfence:0.3.0 .
FROM python:3.11-slim-bookworm

# ORC needs time zones, and KubeRay's health probes need wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tzdata wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 bulkfence

COPY pyproject.toml README.md /source/
COPY cluster /source/cluster
RUN pip install --no-cache-dir '/source[iceberg,postgres]' && rm -rf /source
COPY deploy/start-node /usr/local/bin/start-node

USER 1000
WORKDIR /home/bulkfence

# Numba's cache is kept by processor. Naming a level that all current servers have lets it serve any of them.
# On Arm, build with --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" RAY_USAGE_STATS_ENABLED=0
RUN python -m bulkfence.engines.worker.warm_up

CMD ["start-node", "head"]
