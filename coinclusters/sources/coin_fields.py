"""The fields of a coin list, apart from its reader so that importing them does not load pandas."""

#: The column for each of the six coin fields, with that field's name in CryptoCompare's list.
COIN_FIELDS = {
    "coin_name": "CoinName",
    "algorithm": "Algorithm",
    "is_trading": "IsTrading",
    "proof_type": "ProofType",
    "total_coins_mined": "TotalCoinsMined",
    "total_coin_supply": "TotalCoinSupply",
}
