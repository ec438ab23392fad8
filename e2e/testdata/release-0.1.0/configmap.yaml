data:
  settings: |
    timezone: "Europe/Amsterdam"
    minAge: "10m"
    safetyMargin: "5m"
    minGap: "30m"
    maxUnavailable: "2"
    replacementTimeout: "15m"
    onMissedWindow: "wait"
    drainTimeout: "5m"
    onDrainTimeout: "auto"
    forceWithin: "1h"
    excludeFromLoadBalancers: "true"
    loadBalancerDelay: "0s"
    volumeDetachTimeout: "1m"
    repair: "false"
    repairAfter: "30m"
    repairMaxUnhealthy: "20%"
    repairKeepWindows: "false"
    enableSpotInterruptionDraining: "true"
    enableScheduledEventDraining: "true"
    scheduledEventStart: "late"
    enableAsgLifecycleDraining: "true"
    enableRebalanceDraining: "false"
    enableRebalanceMonitoring: "false"
    cordonOnly: "false"
    checkTagBeforeDraining: "true"
    managedTag: "aws-node-termination-handler/managed"
    deleteSqsMsgIfNodeNotFound: "false"
    sqsMsgVisibilityTimeoutSec: "20s"
    heartbeatInterval: "20s"
    interval: "1"
    cleanShutdownPods: "false"
  state: '{"v":1,"heeded":"{\"v\":1,\"paused\":false,\"at\":\"2026-12-25T22:04:49.104266153Z\"}","heededAt":"2026-12-25T22:04:49.114311052Z","replacements":[{"node":"unanswered","uid":"cecc3bd1-8bd7-4ed7-b52e-b382a74adfa0","bootID":"504bfc92-7d4b-4f64-8490-9951dbb1f08a","instance":"9300000000000000008","kind":"EXPIRY","pool":"unanswered","zone":"europe-west1-b","since":"2026-12-25T22:04:49.886239821Z","due":"2026-12-25T22:19:49.886239821Z","cloud":"gce","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/unanswered","size":1},{"node":"unsent","uid":"43c2bf3b-35b2-4f0e-974a-98b626ec6f51","bootID":"0666d53a-3ee0-4397-99aa-3ad97d14d9f0","instance":"9300000000000000007","kind":"EXPIRY","pool":"unsent","zone":"europe-west1-b","since":"2026-12-25T22:04:49.924159187Z","due":"2026-12-25T22:19:49.924159187Z","cloud":"gce","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/unsent","size":1},{"node":"accepted","uid":"2f1bd41d-7351-4ddc-aeb2-e5ff5f6543b4","bootID":"ec7841e2-6351-42a7-aca0-54cb71d926c6","instance":"9300000000000000009","kind":"EXPIRY","pool":"accepted","zone":"europe-west1-b","since":"2026-12-25T22:04:49.924461784Z","due":"2026-12-25T22:19:49.924461784Z","cloud":"gce","group":"projects/123456789012/zones/europe-west1-b/instanceGroupManagers/accepted","size":1}],"recent":[{"node":"waiting","pool":"standard","kind":"SCHEDULED_EVENT","source":"gce-metadata","result":"drained","started":"2026-12-25T22:04:49.304490331Z","ended":"2026-12-25T22:04:49.370597268Z","message":"Drained;
    the VM is the cloud''s to deal with"}]}'
  steering: '{"v":1,"paused":false,"at":"2026-12-25T22:04:49.104266153Z"}'
metadata:
  labels:
    node-recycler/controller: "true"
  name: node-recycler
  namespace: ops
