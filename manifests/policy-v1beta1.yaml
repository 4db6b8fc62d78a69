# The hold policy. A kubelet reports the size it measured when it started, and takes back any other within
# ten seconds. This has the API server turn those stale figures into the ones that hotplug asks for.
#
# The three policy files differ only in apiVersion, and `hotplug install --cluster` picks the right one:
#   v1alpha1  Kubernetes 1.32 and 1.33, with the MutatingAdmissionPolicy gate. With the upgrade to 1.34,
#             add v1beta1 to --runtime-config, or that API server never becomes ready
#   v1beta1   1.34 and 1.35, with the same gate
#   v1        1.36 and later
#
# A hold is these annotations on a Node. A Node without them is left alone.
#   hotplug.internal/boot-id  the boot that the hold belongs to
#   hotplug.internal/stale    what the kubelet reports:  capacity/cpu=2,allocatable/cpu=1800m,...
#   hotplug.internal/target   what to advertise instead: capacity/cpu=3,allocatable/cpu=2800m,...
#   hotplug.internal/swap     optional; both swap sizes in bytes: STALE,TARGET
# Every stale figure must match, so after a reboot, or a kubelet restart at another size, the kubelet
# has the last word even if hotplug is gone.
#
# There is one exception. A kubelet patches only what differs from its own copy of the Node, so a write that
# crosses one of hotplug's carries some stale figures and leaves the others at their targets. hotplug therefore
# puts a marker, hotplug.internal/marker-N, into allocatable with each change, and while one is there a figure
# also matches if it equals its target. A kubelet deletes a marker as soon as its copy has it. A restarted
# one, whose copy is fresh, does so in its first write, and so still has the last word.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: hotplug-hold}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: same-boot
      expression: >-
        object.metadata.?annotations[?'hotplug.internal/boot-id'].orValue('-') == object.status.nodeInfo.bootID
    - name: kubelet-is-stale
      expression: >-
        object.metadata.annotations['hotplug.internal/stale'].split(',').all(entry,
          object.status[entry.split('/')[0]][entry.split('/')[1].split('=')[0]] == entry.split('=')[1] ||
          (object.status.allocatable.exists(key, key.startsWith('hotplug.internal/marker-')) &&
            (entry.split('=')[0] + '=' + object.status[entry.split('/')[0]][entry.split('/')[1].split('=')[0]])
              in object.metadata.annotations['hotplug.internal/target'].split(',')))
    # `Ignore` forgives an expression that fails, but not a patch that makes the Node invalid. A target such as
    # 3GB would get all the kubelet's status writes refused, so one bad entry switches the hold off.
    - name: target-is-sound
      expression: >-
        object.metadata.annotations['hotplug.internal/target'].split(',').all(entry,
          entry.matches('^(capacity|allocatable)/(cpu=[0-9]{1,9}m|[^/=]+=[0-9]{1,9}[kM]?|' +
            '(memory|ephemeral-storage|hugepages-[0-9A-Za-z]+)=[0-9]+([kMGTP]|[KMGTP]i)?)$'))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.metadata.annotations['hotplug.internal/target'].split(',')
            .map(entry, JSONPatch{op: 'add', path: '/status/' + entry.split('=')[0], value: entry.split('=')[1]})
    # A held kubelet writes every ten seconds. With heartbeats kept five minutes apart, etcd stores none of that.
    # An ApplyConfiguration would be shorter, but it fails in silence on a dual-stack Node.
    # A heartbeat that was never set passes `has`, and is null.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          oldObject.status.conditions
            .filter(old, has(old.lastHeartbeatTime) && old.lastHeartbeatTime != null &&
              object.status.conditions.exists(new, new.type == old.type && new.status == old.status &&
              has(new.lastHeartbeatTime) && new.lastHeartbeatTime != null &&
              timestamp(new.lastHeartbeatTime) - timestamp(old.lastHeartbeatTime) < duration('5m')))
            .map(old, JSONPatch{op: 'add', value: old.lastHeartbeatTime, path: '/status/conditions/' +
              string(object.status.conditions.map(new, string(new.type)).indexOf(string(old.type))) + '/lastHeartbeatTime'})
    # Swap. A bad annotation gives an empty patch and leaves the rest of the hold in force. The first two
    # filters keep out writes that would be refused: a number of over 15 digits can reach the Node as a string,
    # and an API server before 1.33, which never has a newer kubelet, does not know the field.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [object.metadata.annotations[?'hotplug.internal/swap'].orValue('')]
            .filter(text, text.matches('^[0-9]{1,15},[0-9]{1,15}$'))
            .filter(text, has(object.status.nodeInfo.swap) ||
              object.status.nodeInfo.kubeletVersion.matches('^v1[.](3[3-9]|[4-9][0-9])[.]'))
            .map(text, text.split(',').map(size, int(size)))
            .filter(sizes, sizes[0] != sizes[1] && sizes[0] == object.status.nodeInfo.?swap.?capacity.orValue(0))
            .map(sizes, sizes[1] == 0
              ? JSONPatch{op: 'remove', path: '/status/nodeInfo/swap'}
              : JSONPatch{op: 'add', path: '/status/nodeInfo/swap', value: {'capacity': sizes[1]}})
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: hotplug-hold}
spec: {policyName: hotplug-hold}
