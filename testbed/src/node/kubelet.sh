#!/bin/sh
# Becomes the kubelet of a node that kubeadm sets up, as the systemd unit of kubeadm's packages does.
set -eu
while [ -e /run/kubelet.stopped ] || [ ! -e /var/lib/kubelet/config.yaml ]; do
    sleep 0.1
done
# shellcheck source=/dev/null
[ ! -e /var/lib/kubelet/kubeadm-flags.env ] || . /var/lib/kubelet/kubeadm-flags.env
# shellcheck disable=SC2086 # The variable holds one flag in each word.
exec kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf ${KUBELET_KUBEADM_ARGS-}
