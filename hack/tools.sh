#!/usr/bin/env bash
# Finds the programs that a make target needs, and installs the missing ones
# into .tools/. A program on PATH is always preferred. Chromium, Prometheus,
# Alertmanager, nft and ip are installed only for root, with apt-get.
#
#   tools.sh install TARGET   install what can be installed
#   tools.sh report TARGET    say which tests could not run
#   tools.sh require TARGET   install, and fail if anything is still missing
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin

release_commit=553581a7810a56176133d715a1aec388b293e590
control_plane="etcd kube-apiserver kube-controller-manager kube-scheduler"

# Real nodes need namespaces and a cgroup. In most containers, even root may not create those.
can_run_nodes() { unshare --net --mount --pid --fork grep -q ' cgroup2 rw' /proc/mounts 2>/dev/null; }
node="" released=""
if can_run_nodes; then
	node="kubelet kube-proxy nft ip containerd containerd-shim-runc-v2 ctr runc ptp host-local loopback"
	released=node-recycler-0.2.0
fi

case ${2-} in
test) programs="$control_plane kubectl helm moto_server ec2-metadata-mock promtool prometheus prometheus-alertmanager chromium $node $released" ;;
bench) programs="$control_plane kubectl helm moto_server ec2-metadata-mock $node" ;;
lint) programs=golangci-lint ;;
dist) programs=helm ;;
*) echo "usage: $0 install|report|require test|bench|lint|dist" >&2 && exit 2 ;;
esac

# Sets from and packages to where a program comes from, and tests to what needs it.
describe() {
	from=conda-forge
	case $1 in
	etcd) tests="cluster" packages="etcd=3.4.16" ;;
	kubelet | kube-proxy) tests="real-node" packages="kubernetes-server=1.34.3" ;;
	kube-*) tests="cluster" packages="kubernetes-server=1.34.3" ;;
	kubectl) tests="kubectl" packages="kubernetes-client=1.34.3" ;;
	helm) tests="chart" packages="kubernetes-helm=4.2.0" ;;
	moto_server) tests="SQS/EC2" packages="moto=5.1.22 flask=3.1.3 flask-cors=6.0.2" ;;
	golangci-lint) tests="lint" packages="golangci-lint=2.12.2" ;;
	ec2-metadata-mock)
		tests="IMDS" from=go packages="github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock@v1.13.0"
		;;
	promtool | prometheus) tests="alert" from=debian packages="prometheus" ;;
	prometheus-alertmanager) tests="alert" from=debian packages="prometheus-alertmanager" ;;
	chromium) tests="browser" from=debian packages="chromium" ;;
	nft) tests="real-node" from=debian packages="nftables" ;;
	ip) tests="real-node" from=debian packages="iproute2" ;;
	containerd* | ctr) tests="real-node" from=debian-unpacked packages="containerd" ;;
	runc) tests="real-node" from=debian-unpacked packages="runc" ;;
	ptp | host-local | loopback) tests="real-node" from=debian-unpacked packages="containernetworking-plugins" ;;
	node-recycler-0.2.0) tests="real-node upgrade" from=git packages=$release_commit ;;
	esac
}

have() { command -v "$1" >/dev/null; }

missing() {
	for program in $programs; do have "$program" || echo "$program"; done
}

# Each package gets an environment of its own, and only the wanted programs are
# linked into .tools/bin: so one failure does not affect the others, and no python gets onto PATH.
from_conda_forge() {
	local program=$1 prefix=$tools/${packages%%=*} installer
	if [ ! -x "$prefix/bin/$program" ]; then
		installer=$(command -v micromamba || command -v mamba || command -v conda) || return 0
		echo "Installing $packages into .tools/" >&2
		rm -rf "$prefix"
		# shellcheck disable=SC2086 # packages is a list
		"$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge $packages >&2 || return
	fi
	ln -sf "$prefix/bin/$program" "$tools/bin/"
}

# Installing these packages would add a service to the machine, or replace Docker's containerd.
from_debian_unpacked() {
	local program=$1 prefix=$tools/$packages
	have apt-get || return 0
	if [ ! -d "$prefix/usr" ]; then
		echo "Unpacking $packages into .tools/" >&2
		mkdir -p "$prefix"
		(
			cd "$prefix" || exit
			download() { apt-get download -qq -o APT::Sandbox::User=root "$packages"; }
			{ download 2>/dev/null || { apt-get update -qq && download; }; } && dpkg -x ./*.deb . && rm ./*.deb
		) >&2 || return
	fi
	find "$prefix/usr" -type f -perm -u+x -name "$program" -exec ln -sf {} "$tools/bin/" \;
}

# An earlier release is built from its commit. Its chart stays beside the binary.
from_git() {
	local program=$1 prefix=$tools/$1
	echo "Building $program into .tools/" >&2
	mkdir -p "$prefix"
	git -C "$tools/.." archive "$packages" | tar -x -C "$prefix" &&
		go build -C "$prefix" -buildvcs=false -ldflags "-s -w -X node-recycler/internal/cli.version=${program##*-}" -o node-recycler . &&
		ln -sf "$prefix/node-recycler" "$tools/bin/$program"
}

install() {
	local failed=""
	for program in $(missing); do
		describe "$program"
		[ "$packages" != "$failed" ] || continue
		mkdir -p "$tools/bin"
		case $from in
		conda-forge) from_conda_forge "$program" ;;
		go) echo "Installing $packages into .tools/" >&2 && GOBIN=$tools/bin go install "$packages" ;;
		debian) [ "$(id -u)" != 0 ] || ! have apt-get || "$(dirname "$0")/debian.sh" >&2 ;;
		debian-unpacked) from_debian_unpacked "$program" ;;
		git) from_git "$program" ;;
		esac || { failed=$packages && echo "Could not install $packages" >&2; }
	done
}

join() { awk 'NF && !seen[$0]++ { printf "%s%s", (n++ ? separator : ""), $0 }' separator="$1"; }

install_hints() {
	for program in $(missing); do
		describe "$program"
		case $from in
		conda-forge) echo "with micromamba, mamba or conda on PATH and conda-forge in reach, run make again" ;;
		go) echo "go install $packages" ;;
		debian) echo "apt-get install $packages" ;;
		debian-unpacked) echo "put the programs of $packages on PATH" ;;
		git) echo "fetch commit $packages with git fetch --unshallow" ;;
		esac
	done | join "; "
}

explain_missing() { echo "$(missing | join ", ") not found. To get what is missing: $(install_hints)."; }

case $1 in
install) install ;;
require)
	install
	[ -z "$(missing)" ] || { explain_missing >&2 && exit 1; }
	;;
report)
	[ -n "$(missing)" ] || ! can_run_nodes || exit 0
	can_run_nodes || echo "NOT RUN: the real-node tests, which need Linux, cgroup2, and root with the right to create namespaces."
	[ -z "$(missing)" ] ||
		echo "NOT RUN: the $(for program in $(missing); do describe "$program" && echo "$tests"; done | join ", ") tests, with $(explain_missing)"
	[ -z "${NODE_RECYCLER_REQUIRE_TOOLS-}" ]
	;;
*) echo "$0: unknown action $1" >&2 && exit 2 ;;
esac
