# The definition of ResizePool; see docs/how-to/pools.md. The chart installs it. Without the chart, `kubectl apply` it.
# Deleting it deletes every pool.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resizepools.hotplug.internal
spec:
  group: hotplug.internal
  scope: Cluster
  names: {kind: ResizePool, listKind: ResizePoolList, plural: resizepools, singular: resizepool}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Resizable, type: integer, jsonPath: .status.resizableNodes}
        - {name: CPUs, type: integer, jsonPath: .status.total.cpus}
        - {name: Memory, type: string, jsonPath: .status.total.memory}
        - {name: At-Limit, type: string, jsonPath: '.status.conditions[?(@.type=="LimitReached")].status'}
        - {name: Provisioned, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioned")].status'}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: CPU-Limit, type: integer, priority: 1, jsonPath: .spec.limits.cpus}
        - {name: Memory-Limit, type: string, priority: 1, jsonPath: .spec.limits.memory}
        - {name: Scheduled, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="ScheduleActive")].status'}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: A set of nodes that hotplug's autoscaler resizes, and the bounds within which it does.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Only nodeSelector and one max are required. Sizes are a machine's, as its hypervisor counts.
              type: object
              required: [nodeSelector]
              properties:
                nodeSelector:
                  description: >-
                    The pool's nodes, by their labels. An empty selector takes every node. A kubelet can set most
                    of its own labels, but none under node-restriction.kubernetes.io/.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 32
                      additionalProperties: {type: string, maxLength: 63}
                    matchExpressions:
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string, minLength: 1, maxLength: 317}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, maxItems: 5000, items: {type: string, maxLength: 63}}
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: give values with In and NotIn, and none with Exists and DoesNotExist
                cpus:
                  description: The range of each node's CPUs. Without it, no CPU is added or taken.
                  type: object
                  properties:
                    min: &cpus
                      description: A node with fewer grows. Without it, a shrink stops at the node's first size.
                      type: integer
                      minimum: 1
                      maximum: 65536
                    max:
                      <<: *cpus
                      description: No node grows beyond it. One that has more shrinks as far as its pods allow.
                  x-kubernetes-validations:
                    - rule: has(self.max)
                      message: a resource with no max is never resized. Add max, or remove cpus
                    - rule: "!has(self.min) || !has(self.max) || self.min <= self.max"
                      message: min is more than max. Lower the one, or raise the other
                memory:
                  description: The range of each node's memory. Without it, no memory is added or taken.
                  type: object
                  properties:
                    min: &memory
                      description: A node with less grows. Without it, a shrink stops at the node's first size.
                      x-kubernetes-int-or-string: true
                      maxLength: 24
                      x-kubernetes-validations:
                        - rule: >-
                            isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1Mi'))
                            && quantity(string(self)).isLessThan(quantity('1Ei'))
                          message: this is not a size of memory. Write it like 512Mi or 64Gi
                    max:
                      <<: *memory
                      description: No node grows beyond it. One that has more shrinks as far as its pods allow.
                  x-kubernetes-validations:
                    - rule: has(self.max)
                      message: a resource with no max is never resized. Add max, or remove memory
                    - rule: >-
                        !has(self.min) || !has(self.max) || !isQuantity(string(self.min)) || !isQuantity(string(self.max))
                        || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))
                      message: min is more than max. Lower the one, or raise the other
                limits:
                  description: No growth takes the total of the pool's nodes beyond these.
                  type: object
                  properties:
                    cpus: {type: integer, minimum: 1, maximum: 1000000000, description: The most CPUs in all.}
                    memory:
                      <<: *memory
                      description: The most memory in all.
                spare:
                  description: Room that no pod has requested, which each node keeps ready as far as its max allows.
                  type: object
                  properties:
                    cpus:
                      description: Such as 1 or 500m.
                      x-kubernetes-int-or-string: true
                      maxLength: 24
                      x-kubernetes-validations:
                        - rule: string(self).matches('^([0-9]{1,5}([.][0-9]{1,3})?|[0-9]{1,8}m)$')
                          message: this is not a number of CPUs. Write it like 2 or 500m
                    memory:
                      description: Such as 2Gi.
                      x-kubernetes-int-or-string: true
                      maxLength: 24
                      x-kubernetes-validations:
                        - rule: >-
                            isQuantity(string(self)) && quantity(string(self)).isLessThan(quantity('1Ei')) &&
                            (string(self).matches('^0[A-Za-z]*$') || !quantity(string(self)).isLessThan(quantity('1Mi')))
                          message: this is not a size of memory. Write it like 512Mi or 2Gi
                targetMemoryUtilization:
                  description: >-
                    A node grows to keep its memory in use under this percentage. 0 leaves use out of growth. By
                    default it is the autoscaler's --target-memory-utilization.
                  type: integer
                  x-kubernetes-validations:
                    - rule: self == 0 || (self >= 10 && self <= 95)
                      message: give a percentage from 10 to 95, or 0 to leave memory in use out of growth
                shrinkAfter:
                  description: >-
                    How long a node must have been too large, such as 10m; or never. By default it is the
                    autoscaler's --shrink-after.
                  x-kubernetes-int-or-string: true
                  maxLength: 24
                  x-kubernetes-validations:
                    - rule: >-
                        string(self) == 'never' || (string(self).matches('^([0-9]{1,6}([.][0-9]+)?[smh]){1,3}$')
                        && duration(string(self)) >= duration('1s') && duration(string(self)) <= duration('8760h'))
                      message: write a time of up to a year, like 90s, 10m or 48h; or never
                schedules:
                  description: Each raises the minimum or the spare room for a time. Of several, the largest wins.
                  type: array
                  # An older API server takes any int-or-string to be megabytes long, and refuses a definition whose
                  # rules might cost too much. Hence this bound, and the plain strings below.
                  maxItems: 12
                  items:
                    type: object
                    required: [cron, duration]
                    properties:
                      cron:
                        description: When it starts, as minute, hour, day of the month, month and day of the week.
                        type: string
                        maxLength: 128
                        x-kubernetes-validations:
                          # Each field is a list of values, ranges and steps. Here a comma is put after its last one too.
                          - rule: >-
                              (self.trim() + ' ').replace(' ', ', ').matches('(?i)^'
                              + '(([*]|[0-5]?[0-9](-[0-5]?[0-9])?)(/[1-9][0-9]?)?,)+ (, )*'
                              + '(([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?,)+ (, )*'
                              + '(([*]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/[1-9][0-9]?)?,)+ (, )*'
                              + '(([*]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?,)+ (, )*'
                              + '(([*]|([0-7]|sun|mon|tue|wed|thu|fri|sat)(-([0-7]|sun|mon|tue|wed|thu|fri|sat))?)(/[1-9][0-9]?)?,)+ (, )*'
                              + '$')
                            message: >-
                              write five fields: minute (0-59), hour (0-23), day of the month (1-31), month (1-12)
                              and day of the week (0-7). "0 7 * * 1-5" is 7:00 from Monday to Friday
                      duration:
                        description: How long it lasts, such as 11h. That is time elapsed, also when the clocks change.
                        type: string
                        maxLength: 24
                        x-kubernetes-validations:
                          - rule: >-
                              self.matches('^([0-9]{1,6}([.][0-9]+)?[smh]){1,3}$')
                              && duration(self) >= duration('1s') && duration(self) <= duration('8760h')
                            message: write a time of up to a year, like 30m, 11h or 48h
                      timeZone:
                        description: The zone of cron, by its IANA name, such as Europe/Berlin. By default it is UTC.
                        type: string
                        maxLength: 64
                        x-kubernetes-validations:
                          # For a zone that the API server does not know, getHours fails, and that refuses the pool.
                          - rule: self.matches('^[A-Z][A-Za-z0-9/_+-]*$') && self != 'Local' && timestamp(0).getHours(self) >= 0
                            message: write the IANA name of a time zone, such as Europe/Berlin or UTC
                      cpus:
                        type: object
                        required: [min]
                        properties:
                          min:
                            <<: *cpus
                            description: Each node's minimum while the schedule lasts.
                      memory:
                        type: object
                        required: [min]
                        properties:
                          min: &raised
                            description: Each node's minimum while the schedule lasts.
                            type: string
                            maxLength: 24
                            x-kubernetes-validations:
                              - rule: isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))
                                message: this is not a size of memory. Write it like 512Mi or 8Gi
                      spare:
                        description: Each node's spare room while the schedule lasts.
                        type: object
                        properties:
                          cpus:
                            description: Such as 1 or 500m.
                            x-kubernetes-int-or-string: true
                            minimum: 0
                            pattern: ^([0-9]{1,5}([.][0-9]{1,3})?|[0-9]{1,8}m)$
                          memory:
                            <<: *raised
                            description: Such as 2Gi.
                    x-kubernetes-validations:
                      - rule: has(self.cpus) || has(self.memory) || self.?spare.?cpus.hasValue() || self.?spare.?memory.hasValue()
                        message: this schedule raises nothing. Give it cpus.min, memory.min or spare
              # A size that is no quantity has its own message above, so these rules let it pass.
              x-kubernetes-validations:
                - rule: has(self.cpus) || has(self.memory)
                  message: the pool would resize nothing. Give cpus.max, memory.max or both
                - rule: has(self.cpus) || !(self.?limits.?cpus.hasValue() || self.?spare.?cpus.hasValue())
                  message: limits.cpus and spare.cpus do nothing without cpus.max. Add that, or remove them
                - rule: has(self.memory) || !(self.?limits.?memory.hasValue() || self.?spare.?memory.hasValue())
                  message: limits.memory and spare.memory do nothing without memory.max. Add that, or remove them
                - rule: has(self.memory) || self.?targetMemoryUtilization.orValue(0) == 0
                  message: targetMemoryUtilization does nothing without memory.max. Add that, or remove it
                - rule: >-
                    !has(self.schedules) || self.schedules.all(each,
                    (has(self.cpus) || !(has(each.cpus) || each.?spare.?cpus.hasValue())) &&
                    (has(self.memory) || !(has(each.memory) || each.?spare.?memory.hasValue())))
                  fieldPath: .schedules
                  message: a schedule raises a resource that has no max. Add cpus.max or memory.max to the pool
                - rule: "!self.?limits.?cpus.hasValue() || self.limits.cpus >= self.?cpus.?min.orValue(0)"
                  fieldPath: .limits.cpus
                  message: the whole pool's limit is less than one node's cpus.min. Raise the one, or lower the other
                - rule: >-
                    !self.?limits.?memory.hasValue() || !self.?memory.?min.hasValue()
                    || !isQuantity(string(self.limits.memory)) || !isQuantity(string(self.memory.min))
                    || !quantity(string(self.limits.memory)).isLessThan(quantity(string(self.memory.min)))
                  fieldPath: .limits.memory
                  message: the whole pool's limit is less than one node's memory.min. Raise the one, or lower the other
                - rule: >-
                    !self.?spare.?cpus.hasValue() || !self.?cpus.?max.hasValue() || !isQuantity(string(self.spare.cpus))
                    || quantity(string(self.spare.cpus)).asApproximateFloat() < double(self.cpus.max)
                  fieldPath: .spare.cpus
                  message: no node could keep that much spare. Make it less than cpus.max
                - rule: >-
                    !self.?spare.?memory.hasValue() || !self.?memory.?max.hasValue()
                    || !isQuantity(string(self.spare.memory)) || !isQuantity(string(self.memory.max))
                    || quantity(string(self.spare.memory)).isLessThan(quantity(string(self.memory.max)))
                  fieldPath: .spare.memory
                  message: no node could keep that much spare. Make it less than memory.max
                - rule: >-
                    !has(self.schedules) || !self.?cpus.?max.hasValue() || self.schedules.all(each, !has(each.cpus)
                    || (each.cpus.min <= self.cpus.max && each.cpus.min >= self.cpus.?min.orValue(0)))
                  fieldPath: .schedules
                  message: a schedule can only raise the minimum. Keep its cpus.min between the pool's cpus.min and cpus.max
                - rule: >-
                    !has(self.schedules) || !self.?memory.?max.hasValue() || !isQuantity(string(self.memory.max))
                    || [quantity(string(self.memory.max))].all(most, self.schedules.all(each, !has(each.memory)
                    || !isQuantity(each.memory.min) || !quantity(each.memory.min).isGreaterThan(most)))
                  fieldPath: .schedules
                  message: &between a schedule can only raise the minimum. Keep its memory.min between the pool's memory.min and memory.max
                - rule: >-
                    !has(self.schedules) || !self.?memory.?min.hasValue() || !isQuantity(string(self.memory.min))
                    || [quantity(string(self.memory.min))].all(least, self.schedules.all(each, !has(each.memory)
                    || !isQuantity(each.memory.min) || !quantity(each.memory.min).isLessThan(least)))
                  fieldPath: .schedules
                  message: *between
                - rule: >-
                    !has(self.schedules) || !self.?cpus.?max.hasValue() || self.schedules.all(each,
                    !each.?spare.?cpus.hasValue()
                    || quantity(string(each.spare.cpus)).asApproximateFloat() < double(self.cpus.max))
                  fieldPath: .schedules
                  message: no node could keep that much spare. Make a schedule's spare.cpus less than cpus.max
                - rule: >-
                    !has(self.schedules) || !self.?memory.?max.hasValue() || !isQuantity(string(self.memory.max))
                    || [quantity(string(self.memory.max))].all(most, self.schedules.all(each, !each.?spare.?memory.hasValue()
                    || !isQuantity(each.spare.memory) || quantity(each.spare.memory).isLessThan(most)))
                  fieldPath: .schedules
                  message: no node could keep that much spare. Make a schedule's spare.memory less than memory.max
            status:
              description: The autoscaler writes it when it changes. A pool with none has not been seen by one.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64, description: The generation that this describes.}
                nodes: {type: integer, description: How many nodes the selector matches.}
                resizableNodes: {type: integer, description: How many of those the autoscaler can resize.}
                total:
                  description: What all its nodes have, with the growth that is under way. The limits bound this.
                  type: object
                  properties:
                    cpus: {type: integer, format: int64}
                    memory: {type: string}
                conditions:
                  description: Ready, Provisioned, LimitReached and ScheduleActive.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
