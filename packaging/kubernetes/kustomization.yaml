# See docs/guides/clusters.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemons.yaml, services.yaml, balancer.yaml]
images:
  - { name: sandboxd, newName: registry.example.com/sandboxd, newTag: 0.2.0 }
configMapGenerator:
  - { name: sandboxd-replica, files: [sandboxd.toml=replica.toml, prepare] }
  - { name: sandboxd-pool, files: [sandboxd.toml=pool.toml, prepare] }
  - { name: sandboxd-balancer, files: [nginx.conf] }
