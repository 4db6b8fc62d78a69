# A kubelet's credentials may not change taints. With this file and fence-roles.yaml, a daemon that has only those
# credentials sets and lifts its fence as the user hotplug:fence. `hotplug install --cluster` applies both.
#
# The roles let every kubelet patch every Node, and only this policy confines that. So by hand, apply this file
# first, and apply the roles only once the policy denies this command. Remove the roles before the policy.
#   echo '{"apiVersion":"v1","kind":"Node","metadata":{"name":"hotplug-fence-probe"}}' | kubectl create --dry-run=server -f -
#
# The API server does not tell a policy who is impersonating. So the policy lets hotplug:fence do one thing: make a
# Node's taint agree with its hotplug.internal/fence annotation, which no other kubelet can write.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: hotplug-fence}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-fence-or-the-probe
      expression: >-
        request.userInfo.?username.orValue('') == 'hotplug:fence' ||
        object.metadata.?name.orValue('') == 'hotplug-fence-probe'
  variables:
    - name: asked
      expression: >-
        oldObject.metadata.?annotations[?'hotplug.internal/fence'].orValue('').contains('"kind":"taint"')
    - {name: newTaints, expression: "object.spec.?taints.orValue([])"}
    - {name: oldTaints, expression: "oldObject.spec.?taints.orValue([])"}
    - {name: ours, expression: "variables.newTaints.filter(taint, taint.key == 'hotplug.internal/resizing')"}
  # These denials have the status 422, by which the daemon tells them from RBAC's 403.
  validations:
    - expression: request.operation == 'UPDATE'
      message: hotplug:fence may not create a Node
    # A patch that changes nothing is denied too, or its answer would show any Node to any kubelet.
    - expression: >-
        variables.asked != variables.oldTaints.exists(taint, taint.key == 'hotplug.internal/resizing') &&
        variables.ours.size() == (variables.asked ? 1 : 0) &&
        variables.ours.all(taint, taint.effect == 'NoSchedule' && !has(taint.value) && !has(taint.timeAdded))
      message: hotplug:fence may only make the taint agree with the Node's own hotplug.internal/fence annotation
    - expression: >-
        variables.newTaints.filter(taint, taint.key != 'hotplug.internal/resizing') ==
        variables.oldTaints.filter(taint, taint.key != 'hotplug.internal/resizing')
      message: hotplug:fence may change no other taint
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName
      message: hotplug:fence may not change metadata
    # dyn(), as not every version knows every field. The API server itself keeps the status out of this write.
    - expression: >-
        object.spec.?unschedulable == oldObject.spec.?unschedulable &&
        object.spec.?podCIDR == oldObject.spec.?podCIDR &&
        object.spec.?podCIDRs == oldObject.spec.?podCIDRs &&
        object.spec.?providerID == oldObject.spec.?providerID &&
        dyn(object.spec).?externalID == dyn(oldObject.spec).?externalID &&
        dyn(object.spec).?configSource == dyn(oldObject.spec).?configSource &&
        dyn(object.spec).?podPreemptionPolicy == dyn(oldObject.spec).?podPreemptionPolicy
      message: hotplug:fence may change nothing else of the spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: hotplug-fence}
spec: {policyName: hotplug-fence, validationActions: [Deny]}
