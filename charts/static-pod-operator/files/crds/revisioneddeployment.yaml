# Generated from src/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: revisioneddeployments.staticpod.dev
spec:
  group: staticpod.dev
  names:
    kind: RevisionedDeployment
    plural: revisioneddeployments
    shortNames:
    - rdeploy
    singular: revisioneddeployment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.latestAvailableRevision
      name: Latest
      type: integer
    - jsonPath: .status.stableRevision
      name: Stable
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.replicas
      name: Desired
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.managementState
      name: State
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="DeploymentProgressing")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Runs a Deployment of its own name, whose pods read immutable copies of their
          configuration. Creating one gives access to all that the operator may read.
        properties:
          spec:
            description: The pods to run, and where their configuration comes from.
            properties:
              deadlineSeconds:
                default: 300
                description: >-
                  How long a pod may take to become ready, or to stop, before its rollout is
                  reported as stuck.
                format: int32
                maximum: 86400.0
                minimum: 1.0
                type: integer
              expand:
                description: The volumes in whose text files `${{ … }}` is expanded too.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              forceRedeploymentReason:
                default: ""
                description: Changing this makes a new revision, and so replaces every pod.
                maxLength: 1024
                type: string
              inputs:
                description: >-
                  Values and files that are observed in other objects. A change in one makes a
                  revision.
                items:
                  description: >-
                    A value, or a copy of a ConfigMap or Secret, that follows another object of the
                    cluster.
                  properties:
                    copy:
                      description: A ConfigMap or Secret of any namespace, to be used in volumes.
                      nullable: true
                      properties:
                        keys:
                          description: The keys to copy, each of which must exist. When unset, all are copied.
                          items:
                            type: string
                          type: array
                        kind:
                          description: ConfigMap or Secret.
                          enum:
                          - ConfigMap
                          - Secret
                          type: string
                        name:
                          description: Its name there.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:@]*$
                          type: string
                        namespace:
                          description: The namespace that holds it.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - kind
                      - name
                      - namespace
                      type: object
                    default:
                      description: The value while the object lacks the field, or has yet to be created.
                      x-kubernetes-preserve-unknown-fields: true
                    field:
                      description: |-
                        A JSON pointer into the object, such as `/spec/logLevel`; write `~1` for a `/` in a key. A string is inserted
                        as it is, anything else as JSON. A Secret's data is decoded, and can go only into a file.
                      maxLength: 1024
                      nullable: true
                      pattern: ^(/([^~]|~[01])*)$
                      type: string
                    name:
                      description: |-
                        With `object`, the NAME of `${{ vars.NAME }}`. With `copy`, the name by which volumes refer to the copy; it
                        hides any ConfigMap or Secret of that name in the template's namespace.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                      type: string
                    object:
                      description: >-
                        The object to take a value from. It may be of any kind, also one that the
                        cluster does not serve yet.
                      nullable: true
                      properties:
                        apiVersion:
                          description: Such as `v1` or `config.openshift.io/v1`.
                          maxLength: 317
                          pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$
                          type: string
                        kind:
                          description: Such as `ConfigMap`.
                          maxLength: 63
                          pattern: ^[A-Za-z][-A-Za-z0-9]*$
                          type: string
                        name:
                          description: The object's name.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:@]*$
                          type: string
                        namespace:
                          description: Left out for a cluster-scoped kind.
                          maxLength: 63
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give either object or copy
                    rule: has(self.object) != has(self.copy)
                  - message: object needs field, and copy takes none
                    rule: has(self.object) == has(self.field)
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              managementState:
                default: Managed
                description: >-
                  Managed keeps the Deployment up to date. Unmanaged leaves it alone. Removed
                  deletes it.
                enum:
                - Managed
                - Unmanaged
                - Removed
                type: string
              minReadySeconds:
                default: 0
                description: How long a new pod must stay ready before the next one is replaced.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                type: integer
              nodeSelector:
                default:
                  matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: Exists
                description: The nodes that the pods may run on.
                properties:
                  matchExpressions:
                    description: Further requirements, all of which a node must meet.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          pattern: ^([a-z\d]+((\.|-+)[a-z\d]+)*/)?[^\W_]([-.\w]{0,61}[^\W_])?$
                          type: string
                        operator:
                          description: How the label is compared with `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                    x-kubernetes-validations:
                    - message: "a label value cannot have a comma; give each value as an item of its own in matchExpressions, as in values: [a, b]"
                      optionalOldSelf: true
                      rule: >-
                        (oldSelf.hasValue() && oldSelf.value() == self) || self.all(term,
                        !has(term.values) || size(term.values) == 0 || !term.values[0].contains(',')) // This operator
                        needs Kubernetes 1.30 or later.
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a node must have, with these values.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        a key is not a label key; write up to 63 letters, digits, '-', '_' and '.',
                        with a letter or digit at each end, after an optional prefix such as example.com/
                      optionalOldSelf: true
                      rule: >-
                        (oldSelf.hasValue() && oldSelf.value() == self) || self.all(key,
                        key.matches(r'^([a-z\d]+((\.|-+)[a-z\d]+)*/)?[^\W_]([-.\w]{0,61}[^\W_])?$')) // This operator
                        needs Kubernetes 1.30 or later.
                type: object
                x-kubernetes-map-type: atomic
              operatorLogLevel:
                default: Normal
                description: How much the operator logs about this object.
                enum:
                - Normal
                - Debug
                - Trace
                - TraceAll
                type: string
              pinnedRevision:
                description: "Roll back: run this revision's content, whatever the template and its inputs say."
                format: int32
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              replicas:
                description: >-
                  How many pods to run. When unset, one for each selected node. No node ever has
                  two.
                format: int32
                maximum: 5000.0
                minimum: 0.0
                nullable: true
                type: integer
              revisionHistoryLimit:
                default: 5
                description: How many of the newest revisions to keep. Those in use are always kept.
                format: int32
                maximum: 100.0
                minimum: 1.0
                type: integer
              template:
                description: |-
                  The pod, written as for a Deployment. The ConfigMaps and Secrets in its volumes and environment are part of
                  the revision. Strings may use `${{ vars.NAME }}`; write `$${{` for a literal `${{`.
                properties:
                  metadata:
                    default:
                      namespace: kube-system
                    description: The pod's namespace, labels and annotations.
                    properties:
                      namespace:
                        default: kube-system
                        description: >-
                          Holds the pod, the ConfigMaps and Secrets that it names, and the set's own
                          objects. Cannot be changed.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                        x-kubernetes-validations:
                        - message: >-
                            the namespace cannot be changed; what runs in another namespace is another pod,
                            so create that under another name
                          rule: self == oldSelf
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: A pod spec; see `kubectl explain pod.spec`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              vars:
                additionalProperties:
                  type: string
                description: Fixed values for `${{ vars.NAME }}`.
                type: object
            required:
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: The revisions, and how the rollout is going.
            nullable: true
            properties:
              blocked:
                description: >-
                  Whether something keeps that spec from becoming a revision, or from reaching a
                  node. See Degraded.
                type: boolean
              conditions:
                description: >-
                  Ready, Reconciling and Stalled; Available, Progressing, Degraded and
                  Upgradeable; and the finer ones that they sum up.
                items:
                  description: One aspect of an object's state, with the reason for it.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do about it, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              history:
                description: >-
                  How the rollouts of the kept revisions ended. One that is stuck counts as
                  Failed until it completes.
                items:
                  description: How the rollout of one revision ended.
                  properties:
                    message:
                      description: Where and why it failed.
                      type: string
                    outcome:
                      description: "Completed: it became the stable revision. Failed: it did not become healthy."
                      enum:
                      - Completed
                      - Failed
                      type: string
                    revision:
                      description: The revision that was rolled out.
                      format: int32
                      type: integer
                    time:
                      description: When that was recorded.
                      format: date-time
                      type: string
                  required:
                  - outcome
                  - revision
                  - time
                  type: object
                type: array
              inProgress:
                description: Whether Progressing is true. A new revision is published only once it is.
                type: boolean
              inputs:
                description: What each of `spec.inputs` gives now.
                items:
                  description: What the operator has found for one input.
                  properties:
                    name:
                      description: The input's name.
                      type: string
                    state:
                      description: |-
                        `Observed`: the value is the object's. `Default`: it is the input's default. `LastGood`: the object cannot be
                        used now, and the value is the last that it had. `Missing`: there has never been a value.
                      enum:
                      - Observed
                      - Default
                      - LastGood
                      - Missing
                      type: string
                    value:
                      description: The value, or for a copy its keys; cut at 4,096 bytes. Never set for a Secret.
                      nullable: true
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              inputsHash:
                description: Ends the name of the Secret that keeps those values.
                nullable: true
                type: string
              lastEdit:
                description: >-
                  The last edit of a set's spec that made a revision. After a restore of etcd, it
                  tells a node that its own is lost.
                nullable: true
                properties:
                  generation:
                    description: The generation that it gave the spec.
                    format: int64
                    type: integer
                  time:
                    description: When its revision was published.
                    format: date-time
                    type: string
                required:
                - generation
                - time
                type: object
                x-kubernetes-map-type: atomic
              latestAvailableRevision:
                description: The newest complete revision. It only rises.
                format: int32
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: revisions only rise
                  rule: self >= oldSelf
              latestHash:
                description: That revision's content hash.
                nullable: true
                type: string
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that the summary conditions describe, or -1 before
                  there are any.
                format: int64
                nullable: true
                type: integer
              observedRevision:
                description: The latest revision when the Deployment's conditions were last written.
                format: int32
                nullable: true
                type: integer
              publishedGeneration:
                description: >-
                  The generation of the spec that the latest revision was made for, or that
                  `blocked` speaks of.
                format: int64
                nullable: true
                type: integer
              publishingSince:
                description: Since when a new revision has been on its way.
                format: date-time
                nullable: true
                type: string
              readyReplicas:
                description: How many pods are ready, at any revision.
                format: int32
                nullable: true
                type: integer
              replicas:
                description: How many pods there should be.
                format: int32
                nullable: true
                type: integer
              reportedGeneration:
                description: The generation of the spec when the Deployment's conditions were last written.
                format: int64
                nullable: true
                type: integer
              rollingSince:
                description: When the rollout or removal that is under way began.
                format: date-time
                nullable: true
                type: string
              stableRevision:
                description: The newest revision that every pod ran, ready.
                format: int32
                nullable: true
                type: integer
              updatedReplicas:
                description: How many pods have the latest revision's content.
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: RevisionedDeployment
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 48 characters and no dots
          rule: size(self.metadata.name) <= 48 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
