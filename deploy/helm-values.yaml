# Values for Dagster's Helm chart, version 1.13.27. Each run is a Kubernetes job.
# docs/deployment.md says how to make the two secrets and the config map that these name.
# The chart has no place for a service of ours, so the viewer is in viewer.yaml.
global:
  postgresqlSecretName: crawl-pipeline-postgresql
  dagsterInstanceConfigMap: crawl-dagster-instance  # as the chart names it in a release called `crawl`
generatePostgresqlPasswordSecret: false

postgresql:
  enabled: false
  postgresqlHost: postgres.example.internal  # yours
  postgresqlUsername: dagster
  postgresqlDatabase: dagster
  # SQLAlchemy takes plain `postgresql` to mean psycopg 3, which the image lacks.
  postgresqlScheme: postgresql+psycopg2

dagster-user-deployments:
  enabled: true
  # Commands that are run in this pod then record in the chart's instance. The image's own is for Compose.
  includeInstance: true
  deployments:
    - name: crawl-pipeline
      image:
        repository: registry.example.org/crawl-pipeline  # yours, built from deploy/Dockerfile
        tag: "1.1.0"
        pullPolicy: IfNotPresent
      dagsterApiGrpcArgs: [--module-name, crawl_pipeline.definitions]
      port: 3030
      # Runs get the secret and the studies too.
      includeConfigInLaunchedRuns:
        enabled: true
      envSecrets:
        - name: crawl-pipeline
      volumes:
        - name: studies
          configMap:
            name: crawl-pipeline-studies
      volumeMounts:
        - name: studies
          mountPath: /studies
          readOnly: true
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 5Gi}
      # Runs do not get this from the deployment above.
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
      runK8sConfig:
        podSpecConfig:
          # On SIGTERM a run finishes the requests in flight, then seals them to the store.
          terminationGracePeriodSeconds: 120
        jobSpecConfig:
          ttlSecondsAfterFinished: 3600

dagsterDaemon:
  runCoordinator:
    enabled: true
    type: QueuedRunCoordinator
    config:
      queuedRunCoordinator:
        maxConcurrentRuns: 8
  runMonitoring:
    enabled: true
    # A run may wait for a node far longer than the chart's few minutes.
    startTimeoutSeconds: 3600
    maxResumeRunAttempts: 0
  # The sensor starts a failed shard again, and knows when to stop.
  runRetries:
    enabled: false

# The UI has no login. Reach it with `kubectl port-forward`.
dagsterWebserver:
  service:
    type: ClusterIP
ingress:
  enabled: false

telemetry:
  enabled: false
