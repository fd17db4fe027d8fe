# oci-proxy on an enhanced OKE cluster, signed in by workload identity. docs/operating.md has the steps.
# Set the image, the region (twice) and the compartment.
apiVersion: v1
kind: Namespace
metadata:
  name: oci-proxy
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: oci-proxy
  namespace: oci-proxy
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: oci-proxy
  namespace: oci-proxy
data:
  config.yaml: |
    upstreams:
      - auth: workload_identity
        region: us-chicago-1
        compartment_id: ocid1.compartment.oc1..example
    metrics_host: 0.0.0.0
    metrics_port: 9090
    # Files and batches need a bucket that the replicas share: see `files` in docs/batches.md.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oci-proxy
  namespace: oci-proxy
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: oci-proxy}
  template:
    metadata:
      labels: {app: oci-proxy}
    spec:
      serviceAccountName: oci-proxy
      automountServiceAccountToken: true    # it is exchanged for an OCI token
      enableServiceLinks: false
      terminationGracePeriodSeconds: 160    # preStop, limits.drain_timeout, and time to write the state
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: oci-proxy
          image: registry.example.com/oci-proxy:0.2.0
          args: [serve, --config, /etc/oci-proxy/config.yaml]
          env:
            - {name: OCI_RESOURCE_PRINCIPAL_VERSION, value: "2.2"}
            - {name: OCI_RESOURCE_PRINCIPAL_REGION, value: us-chicago-1}
          envFrom:
            - secretRef: {name: oci-proxy}    # OCI_PROXY_API_KEYS and OCI_PROXY_STATE
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          lifecycle:
            preStop:    # the Service must stop sending connections before the port closes
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/oci-proxy, readOnly: true}
            - {name: state, mountPath: /var/lib/oci-proxy}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: oci-proxy}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: oci-proxy
  namespace: oci-proxy
spec:
  selector: {app: oci-proxy}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oci-proxy
  namespace: oci-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: oci-proxy}
