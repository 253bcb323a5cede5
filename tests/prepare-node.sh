#!/usr/bin/env bash
# Readies private network, mount and PID namespaces for a kubelet, and writes an image that holds
# busybox and berth to FOLDER/image.tar.
# Usage: prepare-node.sh FOLDER BERTH_BINARY NODE_ADDRESS
set -euo pipefail

folder=$1
if [ "$PPID" != 1 ]; then
  echo "this changes mounts and addresses, so it runs only in namespaces of its own" >&2
  exit 1
fi

ip link set lo up
ip address add "$3/32" dev lo
for scratch in /run /var/log /var/lib/kubelet; do
  mkdir -p "$scratch"
  mount -t tmpfs scratch "$scratch"
done
mount --make-rshared /

# A kubelet writes these when it starts, and they belong to the whole machine.
mkdir /run/sysctl
for key in kernel.keys.root_maxbytes kernel.keys.root_maxkeys kernel.panic kernel.panic_on_oops \
  vm.overcommit_memory vm.panic_on_oom; do
  cp "/proc/sys/${key//.//}" "/run/sysctl/$key"
  mount --bind "/run/sysctl/$key" "/proc/sys/${key//.//}"
done

root=$folder/image/root
install -D "$(command -v busybox)" "$root/bin/busybox"
for tool in awk cat find sh sleep sort stat tar wc; do
  ln -s busybox "$root/bin/$tool"
done
# It names the device that tests/device_driver.py has given the container.
cat >"$root/bin/nvidia-smi" <<'SCRIPT'
#!/bin/sh
echo "GPU-${DEVICES#*=}"
SCRIPT
chmod +x "$root/bin/nvidia-smi"
install "$2" "$root/bin/berth"
ldd "$2" | grep -o '/[^ ]*' | while read -r library; do
  install -D "$library" "$root$library"
done

cd "$folder/image"
tar --create --file layer.tar --directory root .
read -r digest _ < <(sha256sum layer.tar)
cat >config.json <<JSON
{
  "os": "linux",
  "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
  "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "86400"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}
}
JSON
echo '[{"RepoTags": ["berth.test/all:1"], "Config": "config.json", "Layers": ["layer.tar"]}]' >manifest.json
tar --create --file ../image.tar manifest.json config.json layer.tar
