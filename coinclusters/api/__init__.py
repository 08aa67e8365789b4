"""The Python API that `import coinclusters` exposes. It needs no Prefect server."""
