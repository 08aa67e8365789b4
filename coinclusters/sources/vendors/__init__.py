"""The vendors of coin lists and prices, with one module for each.

A vendor's module parses that vendor's responses, and sends its requests if it has a live API.
`registry` lists these modules, and `names` lists those that `market` can fetch from. They share
`documents` (JSON helpers and result types) and `client` (HTTP).
"""
