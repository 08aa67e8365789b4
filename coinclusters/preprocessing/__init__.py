"""From typed columns to points: encode, scale, project."""
