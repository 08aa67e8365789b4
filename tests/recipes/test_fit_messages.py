"""The errors and notes of `fit` name keywords, where those of a command name flags."""

import re

import numpy as np
import pandas as pd
import pytest

import coinclusters
from coinclusters.core import limits
from coinclusters.core.messages import spell_flag, use_spelling

FLAG = re.compile(r"--[a-z]")
SALES = pd.DataFrame(
    {
        "customer_id": np.arange(120) % 30 + 100,
        "amount": np.random.default_rng(0).uniform(1, 90, 120).round(2),
        "plan": np.resize(["basic", "plus", "pro"], 120),
    }
)
AMBIGUOUS_DATES = SALES.assign(day=np.resize(["01/02/2024", "03/04/2024"], 120))


@pytest.mark.parametrize(
    ("frame", "options", "keywords", "flags"),
    [
        (SALES, {"log": "plan"}, "add it to columns= or number=.", "--columns or --number."),
        (SALES, {"recipe": "r.toml", "log": "amount"}, "columns= and log=.", "--columns and --log"),
        (SALES[["plan"]], {"exclude": "plan"}, "use with columns=.", "use with --columns."),
        (SALES, {"exclude": "amount,plan"}, "per='customer_id' sums", "--per customer_id sums"),
        (SALES, {"id": "customer_id"}, "with id=, or if", "with --id, or if"),
        (SALES, {"id": "customer_id"}, "up with per=.", "up with --per."),
        (SALES.assign(shop=None), {"per": "shop"}, "column with per=.", "column with --per."),
        (AMBIGUOUS_DATES, {"per": "customer_id"}, 'query="SELECT', '--query "SELECT'),
        (SALES, {"query": "DROP TABLE input"}, "query= takes one", "--query takes one"),
        (SALES, {"query": "FROM 'sales.csv'"}, "query= can read", "--query can read"),
        (SALES, {"query": "SELECT price FROM input"}, "query= failed", "--query failed"),
        (SALES, {"query": "FROM input LIMIT 0"}, "query= returns no", "--query returns no"),
        (SALES, {"query": "FROM range(1001)"}, "result of query=", "result of --query"),
    ],
)
def test_errors_name_keywords(monkeypatch, frame, options, keywords, flags):
    monkeypatch.setattr(limits, "MAX_ROWS", 1_000)
    with pytest.raises(coinclusters.CoinclustersError, match=re.escape(keywords)) as error:
        coinclusters.fit(frame, **options)
    assert not FLAG.search(str(error.value))
    with use_spelling(spell_flag):
        assert flags in str(error.value)


def test_notes_name_keywords():
    frame = SALES.assign(size=[str(index % 100 * 7) for index in range(120)])
    total = pd.DataFrame({"plan": ["Total"], "amount": [frame["amount"].sum()]})
    result = coinclusters.fit(pd.concat([frame, total], ignore_index=True), k=2, method="kmeans")
    notes = "\n".join(result.notes)
    for expected in ("per='customer_id' sums", "id= names", "number= reads", "keep_totals=True"):
        assert expected in notes
    assert not FLAG.search(notes)
