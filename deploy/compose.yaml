# A cluster on one Docker host. docs/deployment.md says how to start it and which variables it needs.
name: crawl-pipeline

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set it to a name for the S3 server's one user}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it to a random secret}

x-image: &image
  image: ${CRAWL_PIPELINE_IMAGE:-crawl-pipeline:local}
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  environment:
    <<: *s3-keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    CRAWL_PIPELINE_IMAGE: ${CRAWL_PIPELINE_IMAGE:-crawl-pipeline:local}
    CRAWL_PIPELINE_DATABASE: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?set it to random letters and digits}@postgres/dagster
    CRAWL_PIPELINE_BROKER: redis://:${VALKEY_PASSWORD:?set it to random letters and digits}@valkey:6379/0
    CRAWL_PIPELINE_GATE: redis://:${VALKEY_PASSWORD}@valkey:6379/1
    CRAWL_PIPELINE_VIEWER: ${CRAWL_PIPELINE_VIEWER:-http://127.0.0.1:${VIEWER_PORT:-3001}}
    CRAWL_PIPELINE_RUNS: ${RUNS:-4}
    CRAWL_PIPELINE_WORKER_RUNS: ${WORKER_RUNS:-2}

x-dagster: &dagster
  <<: *image
  restart: unless-stopped
  volumes:
    - ${STUDIES:-./studies}:/studies:ro
  depends_on:
    prepare: {condition: service_completed_successfully}
    valkey: {condition: service_healthy}

services:
  webserver:
    <<: *dagster
    command: [dagster-webserver, --host, 0.0.0.0, --port, "3000", --workspace, /opt/crawl-pipeline/workspace.yaml]
    # The UI has no login, and whoever reaches it can start crawls.
    ports: ["127.0.0.1:${UI_PORT:-3000}:3000"]

  viewer:
    <<: *dagster
    command: [crawl-pipeline, view, --host, 0.0.0.0, --port, "3001"]
    # It has no login either, and shows all that the studies have stored.
    ports: ["127.0.0.1:${VIEWER_PORT:-3001}:3001"]

  daemon:
    <<: *dagster
    command: [dagster-daemon, run, --workspace, /opt/crawl-pipeline/workspace.yaml]

  worker:
    <<: *dagster
    command: [celery, --app, dagster_celery.app, worker, --loglevel, INFO]
    deploy:
      replicas: ${WORKERS:-2}
    ulimits:
      nofile: 65536

  # Makes the bucket, and Dagster's tables before several processes race to.
  prepare:
    <<: *image
    restart: on-failure
    command:
      - python
      - -c
      - |
        import boto3, dagster
        s3 = boto3.client("s3")
        if "crawls" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="crawls")
        dagster.DagsterInstance.get().get_runs(limit=1)
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagster]
      interval: 5s
      retries: 24

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    command: [valkey-server, --appendonly, "yes", --requirepass, "${VALKEY_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    volumes: ["valkey:/data"]
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 5s
      retries: 24

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -dir=/data, -ip=s3, -ip.bind=0.0.0.0, -master.telemetry=false, -s3, -s3.port.iceberg=0]
    environment: *s3-keys
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

volumes:
  postgres:
  s3:
  valkey:
