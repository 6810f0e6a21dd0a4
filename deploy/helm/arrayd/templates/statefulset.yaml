{{- $tls := .Values.tls.existingSecret }}
{{- $scheme := empty $tls | ternary "HTTP" "HTTPS" }}
{{- $tag := .Values.image.tag | default (print .Chart.AppVersion (.Values.gpu.enabled | ternary "-gpu" "")) }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if .Values.gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if .Values.programs }}
{{- /* Programs are read at the start, so a change to them must replace the pods. */}}
{{- $_ := set $annotations "checksum/programs" (toJson .Values.programs | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "arrayd.name" . }}
  labels: {{- include "arrayd.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "arrayd.name" . }}-pods
  podManagementPolicy: Parallel
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "arrayd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "arrayd.labels" . | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      # The variables that name a Service called arrayd would start with ARRAYD_, as the settings do.
      enableServiceLinks: false
      # The 5 s of preStop, the 25 s for which arrayd drains, and a margin.
      terminationGracePeriodSeconds: 40
      {{- if and .Values.gpu.enabled .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ .Values.gpu.runtimeClassName | quote }}
      {{- end }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: arrayd
          image: {{ printf "%s:%v" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if not .Values.persistence.enabled }}
          # The image sets a data directory, and with one arrayd would report its arrays as durable.
          command: [env, --unset=ARRAYD_DATA_DIR, arrayd]
          {{- end }}
          env:
            {{- if .Values.auth.allowAnonymous }}
            - {name: ARRAYD_ALLOW_ANONYMOUS, value: "true"}
            {{- else }}
            - {name: ARRAYD_TOKEN_FILE, value: /etc/arrayd/auth/tokens}
            {{- end }}
            {{- if $tls }}
            - {name: ARRAYD_TLS_CERT, value: /etc/arrayd/tls/tls.crt}
            - {name: ARRAYD_TLS_KEY, value: /etc/arrayd/tls/tls.key}
            {{- end }}
            {{- if .Values.programs }}
            - {name: ARRAYD_PROGRAMS, value: /etc/arrayd/programs}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            {{- /* Helm reads numbers as floats, and would quote a large one as 1e+09. */}}
            - {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          envFrom: {{- toYaml .Values.envFrom | nindent 12 }}
          ports:
            - {name: api, containerPort: 7117}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # New connections keep coming until every node has heard that the pod is leaving.
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if .Values.persistence.enabled }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if .Values.programs }}
            - {name: programs, mountPath: /etc/arrayd/programs, readOnly: true}
            {{- end }}
            {{- /* Whole folders: Kubernetes never updates a file that is mounted by subPath. */}}
            {{- if not .Values.auth.allowAnonymous }}
            - {name: tokens, mountPath: /etc/arrayd/auth, readOnly: true}
            {{- end }}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/arrayd/tls, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if .Values.dask.enabled }}
        {{- if $tls }}{{ fail "dask.enabled and tls.existingSecret exclude each other: workers call 127.0.0.1" }}{{ end }}
        - name: dask-worker
          {{- include "arrayd.daskContainer" . | nindent 10 }}
          command:
            - dask
            - worker
            - tcp://{{ include "arrayd.name" . }}-dask:8786
            - --nthreads={{ .Values.dask.threads }}
            - --no-dashboard
          env:
            - {name: ARRAYD_URL, value: "http://127.0.0.1:7117"}
            {{- if not .Values.auth.allowAnonymous }}
            - name: ARRAYD_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "dask.tokenSecret must name a Secret with a token" .Values.dask.tokenSecret | quote }}
                  key: token
            {{- end }}
        {{- end }}
      volumes:
        {{- if .Values.dask.enabled }}
        - {name: dask-scratch, emptyDir: {}}
        {{- end }}
        {{- if .Values.programs }}
        - name: programs
          configMap: {name: {{ include "arrayd.name" . }}-programs}
        {{- end }}
        {{- if not .Values.auth.allowAnonymous }}
        - name: tokens
          secret: {secretName: {{ include "arrayd.tokenSecret" . | quote }}, defaultMode: 0440}
        {{- end }}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ quote $tls }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
  {{- end }}
