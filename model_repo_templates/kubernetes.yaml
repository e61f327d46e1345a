# build/repository/kubernetes.py replaces $name, fills in the empty fields, and leaves out the
# resources and volumes that a repository does not need.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "$name"
spec:
  replicas:
  progressDeadlineSeconds:
  # Kubernetes does not allow a selector to change, so it holds nothing but the name.
  selector:
    matchLabels: {app.kubernetes.io/name: "$name"}
  template:
    metadata:
      labels: {app.kubernetes.io/name: "$name"}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      automountServiceAccountToken: false
      # This covers the preStop pause and Triton's --exit-timeout-secs.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: triton
          image:
          command:
          args:
          env:
          lifecycle:
            # Clients keep sending until they learn that this replica is leaving.
            preStop: {exec: {command: [sleep, "10"]}}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe:
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold:
          readinessProbe:
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: []
      volumes: []
---
apiVersion: v1
kind: Service
metadata:
  name: "$name"
spec:
  # The Service is headless, so that gRPC clients see every replica instead of sticking to one.
  clusterIP: None
  selector: {app.kubernetes.io/name: "$name"}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: "$name"
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: "$name"}
  minReplicas:
  maxReplicas:
  metrics:
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "$name"
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: "$name"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name:
spec:
  # Replicas on several nodes read the volume while new versions are written to it.
  accessModes: [ReadWriteMany]
  storageClassName:
  resources:
    requests: {storage: 20Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "$name"
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: "$name"}
  policyTypes: [Ingress]
  ingress:
    # With model control, whoever reaches these two ports can run code in the pod.
    - ports: [{port: 8000}, {port: 8001}]
      from:
        # Kustomize would add an overlay's labels to matchLabels, and clients do not have those.
        - podSelector:
            matchExpressions: [{key: "$name-client", operator: In, values: ["true"]}]
    # Prometheus usually runs in another namespace.
    - ports: [{port: 8002}]
      from:
        - namespaceSelector: {}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "$name-watchdog"
data:
