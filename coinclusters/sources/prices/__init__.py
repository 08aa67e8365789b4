"""Daily prices, from vendors' responses and from tables.

`reading` converts either to a `price_list.PriceList`. For a table it uses `fields` (which column is
which), `layouts` (one row per price), `times` (parsing), `days` (the day of each price) and
`symbols` (the key of each coin).
"""
