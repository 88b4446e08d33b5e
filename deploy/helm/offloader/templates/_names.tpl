{{/* A template that takes a list is given the root and a component, such as run or gateway. */}}

{{/* Short enough for the CronJob, whose name may have 52 characters. */}}
{{- define "offloader.name" -}}
{{- $suffix := contains "offloader" .Release.Name | ternary "" "-offloader" -}}
{{- print .Release.Name $suffix | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "offloader.selector" -}}
{{- $root := first . -}}
app.kubernetes.io/name: offloader
app.kubernetes.io/instance: {{ quote $root.Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "offloader.labels" -}}
{{ include "offloader.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* It ends with the labels, so that more can follow. */}}
{{- define "offloader.metadata" -}}
name: {{ include "offloader.name" (first .) }}-{{ last . }}
namespace: {{ quote (first .).Release.Namespace }}
labels:
  {{- include "offloader.labels" . | nindent 2 }}
{{- end }}

{{- define "offloader.serviceAccount" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
{{- $own.serviceAccount.name | default (printf "%s-%s" (include "offloader.name" $root) (last .)) -}}
{{- end }}

{{- /* Kafka clients are sent to the Service, so that they outlive a pod. */}}
{{- define "offloader.kafkaAddress" -}}
{{- $service := printf "%s-gateway.%s.svc:9092" (include "offloader.name" .) .Release.Namespace }}
{{- dig "gateway" "kafka_advertised_address" "" .Values.config | default $service }}
{{- end }}
