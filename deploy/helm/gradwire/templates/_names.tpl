{{/* A release's name has at most 53 characters, so this is within a service's 63. */}}
{{- define "gradwire.name" -}}
{{- if not (regexMatch "^[a-z][^.]*$" .Release.Name) }}
{{- fail "the release's name must start with a letter and have no dot, since a service is named after it" }}
{{- end }}
{{- .Release.Name }}{{ if not (contains "gradwire" .Release.Name) }}-gradwire{{ end }}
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
