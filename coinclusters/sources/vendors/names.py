"""The vendors that `market` can fetch from.

`--help` imports this module, so it must not import the vendors' own modules.
"""

from typing import Literal

#: A vendor's id, which is also its key in `registry.PRICE_READERS` and its `source` in `prices`.
Vendor = Literal["binance", "coinpaprika"]

#: The display names. A fetch's snapshot has one of them as its `source`.
VENDOR_NAMES: dict[Vendor, str] = {"binance": "Binance", "coinpaprika": "CoinPaprika"}
