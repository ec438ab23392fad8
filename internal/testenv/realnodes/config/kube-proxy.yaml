apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
hostnameOverride: "{{.Name}}"
bindAddress: "{{.Address}}"
clientConnection: {kubeconfig: "{{.Kubeconfig}}"}
oomScoreAdj: 0
# These are the machine's settings, so they are left alone.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
