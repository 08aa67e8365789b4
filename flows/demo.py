"""The demo: the real flows on synthetic inputs."""

from datetime import date

from coinclusters.core.home import Home
from coinclusters.flows.coins import cluster_coins
from coinclusters.flows.market import cluster_market
from coinclusters.runs.outcomes import Outcome
from coinclusters.sources.synthetic import generate_coin_lists, generate_prices

_DATES = (date(2026, 1, 5), date(2026, 2, 2), date(2026, 3, 2))


def run_demo(home: str) -> list[Outcome]:
    """Generate coin lists and prices in the data directory `home`, and cluster them.

    Returns:
        One outcome, with the current runs of both the coin lists and the market.
    """
    data_home = Home(home)
    data_home.create()
    list_directory = data_home.directory / "synthetic"
    list_directory.mkdir(exist_ok=True)
    for day, content in zip(_DATES, generate_coin_lists(_DATES), strict=True):
        (list_directory / f"synthetic_{day}.json").write_bytes(content)
    price_path = data_home.directory / "invented_prices.csv"
    generate_prices(_DATES[-1]).to_csv(price_path, index=False, float_format="%.8g")

    coin_outcomes = cluster_coins([str(list_directory)], home=home)
    cluster_market([str(price_path)], as_of=_DATES[-2], source="invented", home=home)
    market_outcomes = cluster_market(source="invented", home=home)
    return [Outcome("demo", coin_outcomes[-1].run_ids + market_outcomes[-1].run_ids)]
