"""Where rows come from: files, the live APIs and the synthetic sample."""
