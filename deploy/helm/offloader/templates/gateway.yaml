{{- if .Values.gateway.enabled }}
{{- $gateway := list . "gateway" }}
{{- $own := .Values.gateway }}
apiVersion: v1
kind: Service
metadata:
  {{- include "offloader.metadata" $gateway | nindent 2 }}
  {{- with $own.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $own.service.type }}
  {{- with $own.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "offloader.selector" $gateway | nindent 4 }}
  ports:
    - {name: pulsar, port: 6660, targetPort: pulsar}
    {{- if $own.adminApi }}
    - {name: admin, port: 6680, targetPort: admin}
    {{- end }}
    {{- if $own.kafkaApi }}
    - {name: kafka, port: 9092, targetPort: kafka}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "offloader.metadata" $gateway | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "offloader.selector" $gateway | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "offloader.labels" $gateway | nindent 8 }}
        {{- include "offloader.podLabels" $gateway | nindent 8 }}
      annotations:
        {{- /* A gateway reads its configuration once, so a new one must replace the pods. */}}
        {{- $annotations := dict "checksum/config" (toJson .Values.config | sha256sum) }}
        {{- if not .Values.monitoring.enabled }}
        {{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464") }}
        {{- end }}
        {{- merge (dict) $own.podAnnotations $annotations | toYaml | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "offloader.selector" $gateway | nindent 14 }}
      {{- include "offloader.pod" $gateway | nindent 6 }}
      containers:
        - name: gateway
          args: [serve, --log-format, json{{ if $own.coldOnly }}, --cold-only{{ end }}]
          {{- include "offloader.container" $gateway | nindent 10 }}
            - {name: OFFLOADER_GATEWAY__LISTEN, value: "{{ $own.listenHost }}:6660"}
            {{- if $own.adminApi }}
            - {name: OFFLOADER_GATEWAY__ADMIN_LISTEN, value: "{{ $own.listenHost }}:6680"}
            {{- end }}
            {{- if $own.kafkaApi }}
            - {name: OFFLOADER_GATEWAY__KAFKA_LISTEN, value: "{{ $own.listenHost }}:9092"}
            - name: OFFLOADER_GATEWAY__KAFKA_ADVERTISED_ADDRESS
              value: {{ include "offloader.kafkaAddress" . | quote }}
            {{- end }}
            - {name: OFFLOADER_METRICS__LISTEN, value: "{{ $own.listenHost }}:9464"}
            {{- /* Each further worker takes the next port, so the 255 after this one are free. */}}
            - {name: OFFLOADER_GATEWAY__PEER_LISTEN, value: "{{ $own.listenHost }}:6700"}
            {{- /* Replicas dial one another by the pod's address, not through the Service. */}}
            - name: OFFLOADER_GATEWAY__PEER_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: pulsar, containerPort: 6660}
            {{- if $own.adminApi }}
            - {name: admin, containerPort: 6680}
            {{- end }}
            {{- if $own.kafkaApi }}
            - {name: kafka, containerPort: 9092}
            {{- end }}
            - {name: metrics, containerPort: 9464}
            {{- range dig "gateway" "workers" 1 .Values.config | int | until }}
            - {name: peers-{{ . }}, containerPort: {{ add 6700 . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "offloader.metadata" $gateway | nindent 2 }}
spec:
  maxUnavailable: {{ $own.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "offloader.selector" $gateway | nindent 6 }}
{{- end }}
