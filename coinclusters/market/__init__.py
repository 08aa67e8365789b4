"""What is computed for the market beyond its clusters: names of kinds, peers and matching keys."""
