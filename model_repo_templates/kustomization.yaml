# This folder is a Kustomize base. Put your changes in an overlay that lists it under `resources`.
# Keep the overlay outside this folder, because Triton takes every folder in here for a model.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes.yaml
