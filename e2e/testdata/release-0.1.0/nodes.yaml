- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000009"
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000009","started":"2026-12-24T22:13:49Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/accepted"},"bootID":"ec7841e2-6351-42a7-aca0-54cb71d926c6","retirement":{"phase":"releasing","kind":"EXPIRY","source":"age","for":"2026-12-25T22:13:49Z","started":"2026-12-25T22:04:49.612115064Z","drained":"2026-12-25T22:04:49.789815895Z","ownsCordon":true,"ownsExclusion":true,"requestID":"e6456f22-aa99-4b83-8b19-61550abce2b9","operation":"operation-1798236289975-11"}}'
    labels:
      cloud.google.com/gke-nodepool: accepted
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: accepted
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: accepted
    uid: 2f1bd41d-7351-4ddc-aeb2-e5ff5f6543b4
  spec:
    providerID: gce://shop/europe-west1-b/accepted
    unschedulable: true
  status:
    nodeInfo:
      bootID: ec7841e2-6351-42a7-aca0-54cb71d926c6
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000006"
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000006","started":"2026-12-24T22:13:49Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/detaching"},"bootID":"f548e78f-22f2-40fc-b136-fe4a31ac3699","retirement":{"phase":"detaching","kind":"EXPIRY","source":"age","for":"2026-12-25T22:13:49Z","started":"2026-12-25T22:04:49.585629854Z","drained":"2026-12-25T22:04:49.903827976Z","ownsCordon":true,"ownsExclusion":true}}'
    labels:
      cloud.google.com/gke-nodepool: detaching
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: detaching
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: detaching
    uid: f36040d2-b8a2-4d38-96d1-e416cd9e57d2
  spec:
    providerID: gce://shop/europe-west1-b/detaching
    unschedulable: true
  status:
    nodeInfo:
      bootID: f548e78f-22f2-40fc-b136-fe4a31ac3699
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000005"
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000005","started":"2026-12-24T22:13:49Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/draining"},"bootID":"d20dce99-11fd-49f9-8154-ae7d8e14a9fe","retirement":{"phase":"draining","kind":"EXPIRY","source":"age","for":"2026-12-25T22:13:49Z","started":"2026-12-25T22:04:49.493109962Z","ownsCordon":true,"ownsExclusion":true}}'
    labels:
      cloud.google.com/gke-nodepool: draining
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: draining
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: draining
    uid: c03e2627-b644-49c6-8cb4-d1f330f52661
  spec:
    providerID: gce://shop/europe-west1-b/draining
    unschedulable: true
  status:
    nodeInfo:
      bootID: d20dce99-11fd-49f9-8154-ae7d8e14a9fe
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000001"
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000001","started":"2026-12-25T21:04:45Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/planned"},"bootID":"70a4fa34-8435-4840-856b-79493b38ee27","plan":{"kind":"EXPIRY","start":"2026-12-26T20:54:45Z","for":"2026-12-26T21:04:45Z"}}'
    labels:
      cloud.google.com/gke-nodepool: planned
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: planned
      kubernetes.io/os: linux
      topology.kubernetes.io/zone: europe-west1-b
    name: planned
    uid: 629697aa-cd1b-402d-81d3-e7feaa11d991
  spec:
    providerID: gce://shop/europe-west1-b/planned
  status:
    nodeInfo:
      bootID: 70a4fa34-8435-4840-856b-79493b38ee27
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000003"
      node-recycler/notices-agent: '{"v":1,"notices":[{"id":"gce-preemption","kind":"SPOT_ITN","source":"gce-metadata","detail":"the
        VM is being preempted","deadline":"2026-12-25T22:05:20Z","ends":"2026-12-25T22:14:50Z","seen":"2026-12-25T22:04:50.586066099Z","instance":"9300000000000000003","bootID":"cb1f0693-0693-44e0-9248-d3f4642ea721"}]}'
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000003","started":"2026-12-25T21:04:45Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/preempted"},"bootID":"cb1f0693-0693-44e0-9248-d3f4642ea721","plan":{"kind":"EXPIRY","start":"2026-12-26T20:54:45Z","for":"2026-12-26T21:04:45Z"}}'
    labels:
      cloud.google.com/gke-nodepool: preempted
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: preempted
      kubernetes.io/os: linux
      topology.kubernetes.io/zone: europe-west1-b
    name: preempted
    uid: 6d9ba723-5c04-41fd-b290-8609e537030b
  spec:
    providerID: gce://shop/europe-west1-b/preempted
  status:
    nodeInfo:
      bootID: cb1f0693-0693-44e0-9248-d3f4642ea721
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000002"
      node-recycler/recycle: '{"v":1,"now":true,"at":"2026-12-25T22:04:50.18938939Z"}'
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000002","started":"2026-12-25T21:04:45Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/requested"},"bootID":"b1d9dc29-b8a0-4114-aae1-bbd6a0ab53dd","retirement":{"phase":"draining","kind":"MANUAL","source":"operator","for":"2026-12-26T21:04:45Z","started":"2026-12-25T22:04:50.223752007Z","unbound":true,"ownsCordon":true,"ownsExclusion":true,"blocked":[{"pod":"default/checkout","by":"disruption
        budget checkout"}]},"heard":"{\"v\":1,\"now\":true,\"at\":\"2026-12-25T22:04:50.18938939Z\"}"}'
    labels:
      cloud.google.com/gke-nodepool: requested
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: requested
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: requested
    uid: 427e3171-1c50-4664-9d3f-64411cdb9dba
  spec:
    providerID: gce://shop/europe-west1-b/requested
    unschedulable: true
  status:
    nodeInfo:
      bootID: b1d9dc29-b8a0-4114-aae1-bbd6a0ab53dd
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000008"
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000008","started":"2026-12-24T22:13:49Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/unanswered"},"bootID":"504bfc92-7d4b-4f64-8490-9951dbb1f08a","retirement":{"phase":"releasing","kind":"EXPIRY","source":"age","for":"2026-12-25T22:13:49Z","started":"2026-12-25T22:04:49.609700725Z","drained":"2026-12-25T22:04:49.726069447Z","ownsCordon":true,"ownsExclusion":true,"requestID":"7ba01cf9-be4d-4997-8fcf-49994bf57cc2"}}'
    labels:
      cloud.google.com/gke-nodepool: unanswered
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: unanswered
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: unanswered
    uid: cecc3bd1-8bd7-4ed7-b52e-b382a74adfa0
  spec:
    providerID: gce://shop/europe-west1-b/unanswered
    unschedulable: true
  status:
    nodeInfo:
      bootID: 504bfc92-7d4b-4f64-8490-9951dbb1f08a
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000007"
      node-recycler/state: '{"v":1,"vm":{"id":"9300000000000000007","started":"2026-12-24T22:13:49Z","class":"preemptible","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/unsent"},"bootID":"0666d53a-3ee0-4397-99aa-3ad97d14d9f0","retirement":{"phase":"releasing","kind":"EXPIRY","source":"age","for":"2026-12-25T22:13:49Z","started":"2026-12-25T22:04:49.611574817Z","drained":"2026-12-25T22:04:49.791189868Z","ownsCordon":true,"ownsExclusion":true,"requestID":"00209342-6948-43dd-a2d5-cf3248cf7bec"}}'
    labels:
      cloud.google.com/gke-nodepool: unsent
      cloud.google.com/gke-preemptible: "true"
      cloud.google.com/gke-provisioning: preemptible
      kubernetes.io/hostname: unsent
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: unsent
    uid: 43c2bf3b-35b2-4f0e-974a-98b626ec6f51
  spec:
    providerID: gce://shop/europe-west1-b/unsent
    unschedulable: true
  status:
    nodeInfo:
      bootID: 0666d53a-3ee0-4397-99aa-3ad97d14d9f0
- metadata:
    annotations:
      container.googleapis.com/instance_id: "9300000000000000004"
      node-recycler/notices-agent: '{"v":1,"notices":[{"id":"gce-upcoming-maintenance","kind":"SCHEDULED_EVENT","source":"gce-metadata","detail":"host
        maintenance (scheduled)","deadline":"2026-12-25T22:13:49Z","ends":"2026-12-26T02:13:49Z","seen":"2026-12-25T22:04:49.246609536Z","instance":"9300000000000000004","bootID":"46facd12-0b90-4172-afbc-1b2c99d6638f"}]}'
      node-recycler/state: '{"v":1,"retirement":{"phase":"waiting","kind":"SCHEDULED_EVENT","source":"gce-metadata","for":"2026-12-25T22:13:49Z","started":"2026-12-25T22:04:49.304490331Z","drained":"2026-12-25T22:04:49.34589571Z","unbound":true,"ownsCordon":true,"ownsExclusion":true}}'
    labels:
      cloud.google.com/gke-nodepool: standard
      cloud.google.com/gke-provisioning: standard
      kubernetes.io/hostname: waiting
      kubernetes.io/os: linux
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
      topology.kubernetes.io/zone: europe-west1-b
    name: waiting
    uid: 8f7ac64c-57f2-4073-9fa6-342ea5f79bdb
  spec:
    providerID: gce://shop/europe-west1-b/waiting
    unschedulable: true
  status:
    nodeInfo:
      bootID: 46facd12-0b90-4172-afbc-1b2c99d6638f
