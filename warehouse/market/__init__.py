"""Store and query the market's prices, the measurements on them, and the state of its fetches."""
