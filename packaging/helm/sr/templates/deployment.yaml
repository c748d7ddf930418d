{{- $config := include "sr.config" . -}}
apiVersion: apps/v1
kind: Deployment
{{ include "sr.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  # A new pod has time to take flows, and to fail at them, before the next old one goes.
  minReadySeconds: 20
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "sr.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sr.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "sr.selector" . | nindent 14 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: sr
          {{- $repository := required "image.repository is required: build the Dockerfile, and push the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (required "image.tag is required" .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [replicate, --config, /etc/stream-replicator/sr.yaml]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # A mistake in the configuration then shows in kubectl describe.
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: monitor, containerPort: {{ (fromYaml $config).monitor_port | int }}}
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ .Values.readinessPath }}, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          env:
            - {name: XDG_CONFIG_HOME, value: /config}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: sr-config, mountPath: /etc/stream-replicator, readOnly: true}
            - {name: sr-tmp, mountPath: /tmp}
            {{- range $i, $name := .Values.secrets }}
            - {name: sr-secret-{{ $i }}, mountPath: {{ printf "/secrets/%s" $name | quote }}, readOnly: true}
            {{- end }}
            {{- if .Values.contextsSecret }}
            - {name: sr-contexts, mountPath: /config/nats/context, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: sr-config
          secret: {secretName: {{ include "sr.name" . }}-config, defaultMode: 0440}
        - name: sr-tmp
          emptyDir: {}
        {{- range $i, $name := .Values.secrets }}
        - name: sr-secret-{{ $i }}
          secret: {secretName: {{ quote $name }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.contextsSecret }}
        - name: sr-contexts
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
