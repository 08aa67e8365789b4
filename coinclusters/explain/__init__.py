"""Describe clusters by profiles, names, sentences and SQL rules. Start at `description`."""
