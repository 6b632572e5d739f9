# clusteroperator.yaml is left out on purpose: applying it on OpenShift would replace the real definition.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- revisioneddeployment.yaml
- staticpodset.yaml
