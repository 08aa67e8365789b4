"""Warehouses that the tests of the report and the summaries share."""

import json
import shutil
from datetime import timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from support import FIRST_DAY, Workspace, make_blobs

from coinclusters.sources.synthetic import generate_prices


@pytest.fixture(scope="session")
def markup():
    """Names that HTML, a script element, Plotly or Jinja would interpret unless escaped."""
    return SimpleNamespace(
        coin='</script><img src=x onerror="alert(1)"><!--',
        key="<a href='x'>key</a> &amp; %{x}",
        column="<i>x</i> %{y} {{7*7}}",
        category="<b>%{x}</b>",
        dataset="<u>odd",
    )


@pytest.fixture(scope="session")
def populated_workspace(tmp_path_factory, markup):
    """Coins, a market and three tables. A test that modifies them uses `workspace_copy`."""
    from coinclusters.flows.market import cluster_market

    workspace = Workspace(tmp_path_factory.mktemp("report"))
    paths = workspace.write_coins(2)
    payload = json.loads(paths[1].read_bytes())
    coins = list(payload["Data"].values())
    for coin in coins[:20]:
        coin["CoinName"] = markup.coin
    coins[20]["CoinName"] = "Crème Łódź"
    paths[1].write_text(json.dumps(payload))
    workspace.run(*paths)

    # A peg breaks between the two runs.
    last_day = FIRST_DAY + timedelta(weeks=4)
    prices = generate_prices(last_day, days=120, coins=90)
    prices.loc[prices["id"] == "wild-1", "name"] = "Crème Łódź"
    path = str(workspace.write_table(prices, "prices.csv"))
    with workspace.flows():
        for day in (FIRST_DAY, last_day):
            # With a k_max, k-means has a runner-up for the page to show.
            cluster_market(
                [path], day, source="invented", k_max=6, home=str(workspace.home.directory)
            )

    first = make_blobs({"a": (0, 0), "b": (9, 9)}, size=30).rename(columns={"x": markup.column})
    first["label"] = [markup.category] * 30 + ["plain"] * 30
    first["y"] = first["y"] * 1e6 + 5e6
    first.loc[0, ["id", markup.column]] = [markup.key, -1]
    # In the second week a1 moves, a2 is renamed and so leaves and enters, and a3 loses its values.
    second = first.copy()
    second.iloc[1, 1:] = first.iloc[40, 1:]
    second.loc[2, "id"] = "Crème Łódź"
    second.iloc[3, 1:] = None
    for week, table in enumerate((first, second)):
        day = FIRST_DAY + timedelta(weeks=week)
        path = workspace.write_table(table)
        workspace.segment(path, markup.dataset, id_column="id", method="ward", as_of=day)

    workspace.segment(workspace.write_table(make_blobs({"a": (0, 0)})[["x"]]), "line", k=1)
    categories = pd.DataFrame({"plan": ["free", "pro", "team"] * 20})
    workspace.segment(workspace.write_table(categories), "words", k=3)
    return workspace


@pytest.fixture
def workspace_copy(populated_workspace, tmp_path):
    """A data directory with a copy of the published warehouse of `populated_workspace`."""
    workspace = Workspace(tmp_path)
    workspace.home.directory.mkdir()
    shutil.copyfile(populated_workspace.home.published, workspace.home.published)
    return workspace


@pytest.fixture(scope="session")
def shops_workspace(tmp_path_factory):
    """Two snapshots. In the second, a0 has moved to cluster b, Zoë has entered and c0 has left."""
    workspace = Workspace(tmp_path_factory.mktemp("shops"))
    first = make_blobs({"a": (0, 0), "b": (10, 0), "c": (0, 10)}, size=30)
    second = pd.concat([first, pd.DataFrame({"id": ["Zoë"], "x": [0.1], "y": [0.1]})])
    second.loc[second["id"] == "a0", "x"] = 10.0
    for month, frame in enumerate((first, second[second["id"] != "c0"]), start=1):
        path = workspace.write_table(frame, f"shops_2024-0{month}-01.csv")
        workspace.segment(path, "shops", id_column="id", k=3)
    return workspace
