{{/* What the containers of Dask's scheduler and workers have in common. */}}
{{- define "arrayd.daskContainer" -}}
image: {{ required "dask.image must name an image with arrayd[dask]" .Values.dask.image | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{- toYaml .Values.dask.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: dask-scratch, mountPath: /tmp}
{{- end }}
