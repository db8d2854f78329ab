# What both clusters share. Apply ../cpu or ../gpu; docs/kubernetes.md lists what they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayservice.yaml, service.yaml, models.yaml, disruption.yaml, network.yaml, scraping.yaml]
