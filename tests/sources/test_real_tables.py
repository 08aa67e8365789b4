"""The rows, key and features that are detected in public data sets."""

import pytest

from coinclusters.core.errors import CoinclustersError
from coinclusters.recipes.tables import TableOptions, plan_table_recipe
from coinclusters.sources.input_files import read_content
from coinclusters.sources.table_reader import read_table


@pytest.mark.parametrize(
    ("name", "row_count", "key", "number_count", "categories"),
    [
        ("Mall_Customers.csv", 200, "ID", 3, ["Gender"]),
        ("wholesale.csv", 440, "CustomerID", 6, ["Channel", "Region"]),
        ("Utilities.csv", 22, "Company", 8, []),
        ("marketing_campaign.csv.gz", 2240, "ID", 23, ["Education", "Marital_Status"]),
        ("BreadBasket.csv.gz", 21_293, None, 0, ["Item"]),
        ("stations.xlsx", 268, "Station", 7, ["Borough"]),
        ("decathlon.txt", 41, "column_1", 12, ["Competition"]),
        ("seeds_dataset.txt", 210, None, 8, []),
        ("SSDSE-C-2025.csv", 48, "SSDSE-C-2025", 226, []),
    ],
)
def test_rows_key_and_features_are_detected(
    real_data, name, row_count, key, number_count, categories
):
    options = TableOptions(sheet="2017 Entry & Exit")
    table = read_table(read_content(real_data / "found" / name), name, options)
    features = plan_table_recipe(table, options)[0].features
    assert (len(table.rows), table.key_column) == (row_count, key)
    assert [feature.column for feature in features if feature.kind == "category"] == categories
    assert len(features) == number_count + len(categories)
    assert table.unreadable.empty


def test_similar_sheets_require_sheet_option(real_data):
    with pytest.raises(CoinclustersError, match=r"11 sheets .* sheet="):
        read_table(read_content(real_data / "found" / "stations.xlsx"), "f")
