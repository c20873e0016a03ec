# Values for Dagster's Helm chart, version 1.13.27. Each run is a Kubernetes job.
# docs/deployment.md says how to make the two secrets and the config map that these name.
# The chart has no place for a service of ours, so the viewer is in viewer.yaml.
global:
  postgresqlSecretName: crawl-pipeline-postgresql
generatePostgresqlPasswordSecret: false

postgresql:
  enabled: false
  postgresqlHost: postgres.example.internal  # yours
  postgresqlUsername: dagster
  postgresqlDatabase: dagster

dagster-user-deployments:
  enabled: true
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
