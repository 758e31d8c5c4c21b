#!/bin/sh
# The guest's first process. It makes the guest a node, and its output is the console's.
set -eu
export PATH=/usr/local/bin:/usr/sbin:/usr/bin

mount --make-rshared /
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/shm /dev/pts
mount -t tmpfs none /dev/shm
mountpoint -q /dev/pts || mount -t devpts none /dev/pts
modprobe -a virtio_net overlay br_netfilter nf_conntrack nf_nat nf_tables nft_compat
sysctl -q net.ipv4.ip_forward=1

hostname node
echo "127.0.0.1 localhost node" >/etc/hosts
: >/etc/resolv.conf
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2

mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
END
containerd --log-level warn &
until ctr version >/dev/null 2>&1; do sleep 1; done

# The API server and the tests reach pods, Services and the kubelet through this.
printf 'Port 3128\nListen 10.0.2.15\nMaxClients 500\nTimeout 3600\nLogLevel Critical\n' >/node/tinyproxy.conf
tinyproxy -d -c /node/tinyproxy.conf &

cat >/node/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.96.0.10]
syncFrequency: 15s
housekeepingInterval: 60s
END
kube-proxy --kubeconfig /node/kubeconfig --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0 &
exec kubelet --config /node/kubelet.yaml --kubeconfig /node/kubeconfig --node-ip 10.0.2.15
