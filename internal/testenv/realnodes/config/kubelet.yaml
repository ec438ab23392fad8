apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: "{{.ProviderID}}"
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/volume-plugins
# Nothing answers at this address. Without one, the kubelet warns of each pod.
clusterDNS: [10.0.0.10]
resolvConf: ""
# The lease is renewed every 2 s, because the controller manager allows only 20 s.
nodeLeaseDurationSeconds: 8

# Only the test can reach a kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

# A node shares the machine's kernel and memory, and its cgroup has no controllers.
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: "0%"}
featureGates:
  KubeletInUserNamespace: true
  # With no cgroups for pods, the kubelet sometimes panics in a resize.
  InPlacePodVerticalScaling: false
