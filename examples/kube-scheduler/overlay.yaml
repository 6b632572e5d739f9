# Gives kubeadm's scheduler a configuration file, which packs pods onto fewer nodes.
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata: {name: kube-scheduler}
spec:
  overlay:
    flags:
      config: /etc/scheduler/config.yaml
    mounts:
      /etc/scheduler: {configMap: kube-scheduler-config}
