# Generated from src/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: controlplanesets.staticpod.dev
spec:
  group: staticpod.dev
  names:
    kind: ControlPlaneSet
    plural: controlplanesets
    shortNames:
    - cps
    singular: controlplaneset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="MachinesProgressing")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps one Machine for each index, and replaces those that are deleted or differ
          from a template.
        properties:
          spec:
            description: Which Machines there should be, and how to replace them.
            properties:
              failureDomains:
                description: >-
                  Variants of the template, such as zones, which are spread evenly over the
                  indexes.
                items:
                  description: A named variant of the template, such as a zone.
                  properties:
                    name:
                      description: >-
                        Becomes the label `staticpod.dev/failure-domain` of the Machines that are made
                        in it.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    patch:
                      description: "A JSON merge patch of the template: objects merge, and lists are replaced whole."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - patch
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              replicas:
                default: 3
                description: "How many indexes there are. Lowering it deletes nothing: the set waits for you to delete the excess."
                format: int32
                maximum: 15.0
                minimum: 1.0
                type: integer
              selector:
                description: >-
                  The set's Machines, in the template's namespace. It must match the template's
                  labels. Cannot be changed.
                properties:
                  matchExpressions:
                    description: Further requirements, all of which a Machine must meet.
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
                    description: Labels that a Machine must have, with these values.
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
                x-kubernetes-validations:
                - message: the selector cannot be changed; delete the set, which spares its Machines
                  rule: self == oldSelf
                - message: an empty selector would take in the workers too
                  rule: >-
                    (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                    (has(self.matchExpressions) && size(self.matchExpressions) > 0)
              state:
                default: Inactive
                description: >-
                  Inactive only reports what it would do. Active adopts, creates and deletes
                  Machines.
                enum:
                - Inactive
                - Active
                type: string
              strategy:
                default: RollingUpdate
                description: "`RollingUpdate` replaces outdated and deleted Machines, one at a time. `OnDelete` replaces only deleted ones."
                enum:
                - RollingUpdate
                - OnDelete
                type: string
              template:
                description: >-
                  What new Machines are made from. A Machine is outdated if its `providerSpec`
                  differs from this one.
                properties:
                  metadata:
                    description: The Machines' namespace, labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for new Machines.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for new Machines.
                        type: object
                      namespace:
                        description: Where the Machines are. Cannot be changed.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                        x-kubernetes-validations:
                        - message: the namespace cannot be changed; delete the set, which spares its Machines
                          rule: self == oldSelf
                    required:
                    - namespace
                    type: object
                  spec:
                    description: >-
                      The spec of a `machine.openshift.io/v1beta1` Machine; see `kubectl explain
                      machine.spec`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - metadata
                - spec
                type: object
            required:
            - selector
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: The set's Machines, and how their replacement is going.
            nullable: true
            properties:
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
              inProgress:
                description: Whether Progressing is true. A new revision is published only once it is.
                type: boolean
              machines:
                description: The Machines, by index and then age.
                items:
                  description: One Machine of the set.
                  properties:
                    deleting:
                      description: Whether it is being deleted.
                      type: boolean
                    failureDomain:
                      description: The failure domain that it is in.
                      nullable: true
                      type: string
                    index:
                      description: The number that ends it.
                      format: int64
                      type: integer
                    name:
                      description: The Machine's name.
                      type: string
                    nodeName:
                      description: Its Node.
                      nullable: true
                      type: string
                    outdated:
                      description: Whether it differs from the template, or is not in its index's failure domain.
                      type: boolean
                    ready:
                      description: Whether it runs, with a Ready Node.
                      type: boolean
                  required:
                  - index
                  - name
                  - outdated
                  - ready
                  type: object
                type: array
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that the summary conditions describe, or -1 before
                  there are any.
                format: int64
                nullable: true
                type: integer
              readyReplicas:
                default: 0
                description: How many of them have a Ready Node.
                format: int32
                type: integer
              replacements:
                description: >-
                  Names that were recorded before their Machines were asked for. Each counts as a
                  Machine until one is seen.
                items:
                  description: A Machine that has been asked for, or is about to be.
                  properties:
                    created:
                      description: >-
                        The Machine has been seen, and the record stays only until a repeated create
                        can no longer land.
                      type: boolean
                    failureDomain:
                      description: The failure domain that it was last asked for in.
                      nullable: true
                      type: string
                    index:
                      description: The index that it is for.
                      format: int64
                      type: integer
                    lastRequestTime:
                      description: When the last was.
                      format: date-time
                      type: string
                    name:
                      description: The only name under which this index's Machine is asked for.
                      type: string
                    requests:
                      description: How many creates may have been sent.
                      format: int64
                      type: integer
                  required:
                  - index
                  - lastRequestTime
                  - name
                  - requests
                  type: object
                type: array
              replicas:
                default: 0
                description: How many Machines the set has, with those being deleted.
                format: int32
                type: integer
              reportedGeneration:
                description: >-
                  The generation of the spec that these counts and the Machines' conditions
                  describe.
                format: int64
                nullable: true
                type: integer
              unavailableReplicas:
                default: 0
                description: How many indexes have no ready Machine.
                format: int32
                type: integer
              updatedReplicas:
                default: 0
                description: How many are ready, match the template and are not being deleted.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: ControlPlaneSet
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 48 characters and no dots
          rule: size(self.metadata.name) <= 48 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      status: {}
