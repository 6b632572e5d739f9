{{- $image := .Values.image }}
{{- $annotations := deepCopy (default dict .Values.podAnnotations) }}
{{- $nodeSelector := deepCopy (default dict .Values.nodeSelector) }}
{{- if .Values.openshift.enabled }}
{{- $_ := set $annotations "openshift.io/required-scc" "restricted-v2" }}
{{- $_ := set $nodeSelector "node-role.kubernetes.io/master" "" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: static-pod-operator
  namespace: {{ quote .Release.Namespace }}
  labels:
    app.kubernetes.io/name: static-pod-operator
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: static-pod-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: static-pod-operator
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: static-pod-operator
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{- toYaml $nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        # Preferred, not required, so that one node is enough.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: static-pod-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: {{ print $image.repository (empty $image.digest | ternary ":" "@") (default $image.tag $image.digest) | quote }}
        imagePullPolicy: {{ $image.pullPolicy }}
        args:
        - run
        - --log-format={{ .Values.logFormat }}
        env:
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
        ports:
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
