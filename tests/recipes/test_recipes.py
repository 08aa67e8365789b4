"""Coin recipes, recipe files, and the dates in file names."""

import re
from datetime import date

import pytest
from support import ROOT

from coinclusters.core.errors import CoinclustersError
from coinclusters.recipes.built_in import BUILT_IN_RECIPES, load_coin_recipes
from coinclusters.recipes.recipe import read_recipe_file
from coinclusters.sources.input_files import infer_file_date


def test_options_extend_the_name_only_if_they_change_the_recipe():
    def list_names(**options):
        return [recipe.name for recipe in load_coin_recipes(**options)]

    assert list_names(k_max=10, method="kmeans") == ["balanced", "classic"]
    assert list_names(names=["broad"], k=8, k_max=12, method="ward") == ["broad_ward_k8_kmax12"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "balanced"\nk = "four"', "k: "),
        ('extends = "balanced"\nkk = 4', "kk: there is no such field"),
        ('extends = "balanced"\nname = "classic"', "name: classic is built in"),
        ('extends = "other"', "extends: there is no recipe other"),
        ('[[features]]\nkind = "number"\ncolumn = "x"\nclip = 2', "features[1].clip: "),
        ('[[features]]\ncolumn = "x"', "'kind'"),
        (
            'extends = "broad"\n[[filters]]\nrule = "r"\ncolumns = ["x"]\ntest = "above"',
            "filters[1]",
        ),
        ("k = = 4", "line 1"),
        ("", "features: "),
    ],
)
def test_an_invalid_recipe_names_the_field(tmp_path, text, message):
    (tmp_path / "custom.toml").write_text(text)
    with pytest.raises(CoinclustersError, match=re.escape(message)):
        load_coin_recipes([str(tmp_path / "custom.toml")])


def test_documented_recipes_are_valid(tmp_path):
    examples = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs" / "recipes.md").read_text(), re.DOTALL
    )
    assert examples
    for example in examples:
        (tmp_path / "custom.toml").write_text(example)
        assert read_recipe_file(tmp_path / "custom.toml", BUILT_IN_RECIPES).features


@pytest.mark.parametrize(
    "name", ["coins_2024-03-01.json", "20240301T0600.csv", "2024-03-01_v2.json.gz"]
)
def test_date_is_read_from_the_file_name(tmp_path, name):
    assert infer_file_date(tmp_path / name, None) == (date(2024, 3, 1), True)


@pytest.mark.parametrize("name", ["2024-02-31.json", "2024-01-01_to_2024-02-01.csv"])
def test_invalid_or_ambiguous_date_in_the_file_name_is_rejected(tmp_path, name):
    with pytest.raises(CoinclustersError, match="as_of="):
        infer_file_date(tmp_path / name, None)
