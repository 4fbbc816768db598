"""The sidecar: wiring, signals and the order of shutdown."""
