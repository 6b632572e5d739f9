#!/bin/sh
# Usage: systemctl VERB [UNIT]
# As much of systemctl as kubeadm uses, for a node whose only unit is the kubelet.
set -eu

# Between two kubelets, the process is kubelet.sh.
is_running() {
    pid=$(cat /run/kubelet.pid 2>/dev/null) && [ "$(cat "/proc/$pid/comm" 2>/dev/null)" = kubelet ]
}

stop() {
    touch /run/kubelet.stopped
    while is_running; do
        kill "$pid" 2>/dev/null || true
        sleep 0.1
    done
}

case "$1 ${2-}" in
"daemon-reload " | "status kubelet" | "is-enabled kubelet") ;;
"is-active kubelet") is_running && echo active ;;
"stop kubelet") stop ;;
"start kubelet") rm -f /run/kubelet.stopped ;;
"restart kubelet") stop && rm /run/kubelet.stopped ;;
*)
    # kubeadm looks for these words.
    echo "Unit ${2-} could not be found."
    exit 4
    ;;
esac
