{{/* A StatefulSet's name has 52 characters at most, since its pods' labels add a hash to it. */}}
{{- define "arrayd.name" -}}
{{- $name := contains "arrayd" .Release.Name | ternary .Release.Name (printf "%s-arrayd" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "arrayd.tokenSecret" -}}
{{- .Values.auth.existingSecret | default (printf "%s-tokens" (include "arrayd.name" .)) -}}
{{- end }}

{{- define "arrayd.selector" -}}
app.kubernetes.io/name: arrayd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "arrayd.labels" -}}
{{ include "arrayd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}
