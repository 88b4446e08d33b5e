# The gateway uses the ConfigMap `offloader` from kubernetes.yaml, and credentials of its own with
# the policy iam/gateway.json. In a copy of this file, set the image. Then:
#   kubectl create secret generic offloader-gateway --from-env-file=gateway-credentials.env
#   kubectl apply -f kubernetes-gateway.yaml
# Clients connect to pulsar://offloader-gateway:6660, and admins to http://offloader-gateway:6680.
apiVersion: v1
kind: Service
metadata:
  name: offloader-gateway
spec:
  selector: {app.kubernetes.io/name: offloader-gateway}
  ports:
    - {name: pulsar, port: 6660, targetPort: pulsar}
    - {name: http-admin, port: 6680, targetPort: admin}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offloader-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: offloader-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: offloader-gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # The Service would add OFFLOADER_GATEWAY_* variables that are not settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: offloader-gateway}
      containers:
        - name: gateway
          image: registry.example.com/offloader:0.2.0
          args: [serve, --log-format, json]
          env:
            - {name: OFFLOADER_GATEWAY__LISTEN, value: "0.0.0.0:6660"}
            - {name: OFFLOADER_GATEWAY__ADMIN_LISTEN, value: "0.0.0.0:6680"}
            - {name: OFFLOADER_METRICS__LISTEN, value: "0.0.0.0:9464"}
            # Replicas dial one another here, by the pod's address and not through the Service.
            - {name: OFFLOADER_GATEWAY__PEER_LISTEN, value: "0.0.0.0:6670"}
            - name: OFFLOADER_GATEWAY__PEER_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and OFFLOADER_PULSAR__TOKEN, as needed.
            - secretRef: {name: offloader-gateway, optional: true}
          ports:
            - {name: pulsar, containerPort: 6660}
            - {name: admin, containerPort: 6680}
            - {name: peers, containerPort: 6670}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/offloader, readOnly: true}
            - {name: tmp, mountPath: /tmp} # its peer certificate's key is briefly written here
      volumes:
        - name: config
          configMap: {name: offloader}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offloader-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: offloader-gateway}
