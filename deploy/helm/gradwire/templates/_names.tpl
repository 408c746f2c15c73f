{{/* A StatefulSet's name must leave room for the hash in its pods' labels. */}}
{{- define "gradwire.name" -}}
{{- if contains "gradwire" .Release.Name }}{{ .Release.Name | trunc 52 | trimSuffix "-" }}
{{- else }}{{ printf "%s-gradwire" .Release.Name | trunc 52 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "gradwire.selector" -}}
app.kubernetes.io/name: gradwire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gradwire.labels" -}}
{{ include "gradwire.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gradwire.metadata" -}}
name: {{ include "gradwire.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gradwire.labels" . | nindent 2 }}
{{- end }}
