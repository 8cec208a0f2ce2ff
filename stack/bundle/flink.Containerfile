# One image for `jobmanager`, `taskmanager` and `bin/sql-gateway.sh start-foreground`.
# Mount the secrets at {{ settings.cluster_secrets }}/flink, and give it config.yaml's lines in FLINK_PROPERTIES.
ARG BASE=flink:2.2.1-java21
FROM ${BASE}
# For Python jobs, which need the version that cdcctl submits them from. It is the one that this base image has.
COPY pyflink.lock /opt/cdcctl/
RUN apt-get update && apt-get install --yes --no-install-recommends python{{ python_version }}-venv \
    && python{{ python_version }} -m venv /opt/cdcctl/python \
    && /opt/cdcctl/python/bin/pip install --no-cache-dir --no-deps --require-hashes --requirement /opt/cdcctl/pyflink.lock
ENV PATH="/opt/cdcctl/python/bin:${PATH}"
COPY lib /opt/flink/lib
COPY connectors /opt/cdcctl/connectors
COPY libraries /opt/cdcctl/libraries
# These hold older copies of some of Flink's classes, and this is the class path that Flink puts after its own.
ENV HADOOP_CLASSPATH="/opt/cdcctl/connectors/*:/opt/cdcctl/libraries/*"
