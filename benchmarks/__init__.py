"""Benchmarks and soaks: real processes against MinIO. They need Linux, and are not tests."""
