# Azure Blob Storage, through Microsoft Entra Workload ID. Set the account and client id.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: ray-pod|ray-history-replay|ray-history-prune}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          metadata:
            labels:
              azure.workload.identity/use: "true"
          spec:
            containers:
              - name: collector
                env:
                  - {name: STORAGE_BACKEND, value: azureblob}
                  - {name: AZURE_STORAGE_AUTH_MODE, value: workload_identity}
                  - name: AZURE_STORAGE_ACCOUNT_URL
                    value: https://myaccount.blob.core.windows.net
                  - {name: AZURE_STORAGE_CONTAINER, value: ray-history}
  - target: {kind: ServiceAccount, name: ray-history.*}
    patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: any
        annotations:
          azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000
