"""k-means, and the search for its best centres."""
