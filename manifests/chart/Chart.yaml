apiVersion: v2
name: hotplug
description: Resize running Kubernetes nodes without restarting their kubelets
type: application
# `nox -s release` refuses a version that is not hotplug's own.
version: 0.1.0
appVersion: 0.1.0
# From 1.30 a pod's token names its node, which is what confines the daemon to it.
kubeVersion: ">=1.30.0-0"
keywords: [kubelet, hotplug, autoscaling]
