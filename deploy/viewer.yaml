# The viewer, beside Dagster's Helm chart. It takes the secret and the config map that helm-values.yaml names.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: crawl-pipeline-viewer
spec:
  selector:
    matchLabels: {app: crawl-pipeline-viewer}
  template:
    metadata:
      labels: {app: crawl-pipeline-viewer}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: viewer
          image: registry.example.org/crawl-pipeline:1.1.0  # yours, as in helm-values.yaml
          args: [crawl-pipeline, view, --host, 0.0.0.0, --port, "3001"]
          envFrom:
            - secretRef: {name: crawl-pipeline}
          readinessProbe:
            tcpSocket: {port: 3001}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: studies, mountPath: /studies, readOnly: true}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
      volumes:
        - name: studies
          configMap: {name: crawl-pipeline-studies}
---
# It has no login. Reach it with `kubectl port-forward`.
apiVersion: v1
kind: Service
metadata:
  name: crawl-pipeline-viewer
spec:
  type: ClusterIP
  selector: {app: crawl-pipeline-viewer}
  ports:
    - {port: 80, targetPort: 3001}
