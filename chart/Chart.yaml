apiVersion: v2
name: node-recycler
description: Retires Kubernetes nodes gracefully, at times that you allow, before the cloud takes them
type: application
version: 0.3.0
appVersion: "0.3.0"
keywords: [preemptible, spot, drain, gke, eks]
annotations:
  licenses: Apache-2.0
