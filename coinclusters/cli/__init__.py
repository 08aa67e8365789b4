"""The `coinclusters` command: parse, call a flow or a query, print."""
