"""Recipes: the filters, features and clustering options that a user requests. No fitted state."""
