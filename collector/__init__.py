"""Keeps a Ray cluster's history. Every module is internal: there is no public Python API."""

__version__ = "0.1.0"
