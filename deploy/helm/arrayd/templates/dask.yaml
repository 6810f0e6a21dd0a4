{{- if .Values.dask.enabled }}
{{- $name := printf "%s-dask" (include "arrayd.name" .) }}
{{- /* Not the servers' labels, or their Service would send requests here. */}}
{{- $labels := dict "app.kubernetes.io/name" "arrayd-dask" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: 1
  # Two schedulers would each get some of the workers.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          {{- include "arrayd.daskContainer" . | nindent 10 }}
          command: [dask, scheduler, --port=8786, --no-dashboard]
          ports:
            - {name: dask, containerPort: 8786}
      volumes:
        - {name: dask-scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $labels | nindent 4 }}
  ports:
    - {name: dask, port: 8786, targetPort: dask}
{{- end }}
