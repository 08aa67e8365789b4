"""The built-in recipes for coin lists and the market.

The market's columns come from the SQL macro `market_features`.
"""

from collections.abc import Sequence
from pathlib import Path

from coinclusters.core.errors import CoinclustersError
from coinclusters.recipes.recipe import (
    Category,
    Filter,
    Number,
    Recipe,
    build_recipe,
    read_recipe_file,
)
from coinclusters.sources.coin_fields import COIN_FIELDS

#: What precedes the value of an overridden field in the recipe's name.
_NAME_PREFIXES = {"method": "", "k": "k", "k_max": "kmax"}

_IS_TRADING = Filter(rule="IsTrading is true", columns=("is_trading",), test="is_true")
_CLASSIC_FILTERS = (
    _IS_TRADING,
    Filter(rule="ProofType is known", columns=("proof_type",), test="is_known"),
    Filter(rule="no field is missing", columns=tuple(COIN_FIELDS), test="is_known"),
    Filter(rule="TotalCoinsMined > 0", columns=("total_coins_mined",), test="above", value=0),
)

#: The textbook method: one-hot encoding, standardization and three principal components.
CLASSIC = Recipe(
    name="classic",
    filters=_CLASSIC_FILTERS,
    features=(
        Category(column="proof_type", fold=False, pool_under=0),
        Category(column="algorithm", fold=False, pool_under=0),
        Number(column="total_coins_mined", block="supply"),
        Number(column="total_coin_supply", block="supply"),
    ),
    scale="standard",
    components=3,
)

#: The default: logarithms of the amounts, and equal variance for proof type, algorithm and supply.
BALANCED = Recipe(
    name="balanced",
    filters=_CLASSIC_FILTERS,
    features=(
        Category(column="proof_type"),
        Category(column="algorithm"),
        Number(column="total_coins_mined", log=True, clip=0.01, block="supply"),
        Number(
            column="total_coin_supply",
            log=True,
            clip=0.01,
            block="supply",
            fallback="total_coins_mined",
        ),
    ),
)

#: Like `BALANCED`, but for all trading coins, including those with missing fields.
BROAD = Recipe(
    name="broad",
    filters=(_IS_TRADING,),
    features=tuple(
        feature.model_copy(update={"keep_missing": True}) for feature in BALANCED.features
    ),
    group_unknown=True,
)

BUILT_IN_RECIPES = {recipe.name: recipe for recipe in (BALANCED, CLASSIC, BROAD)}


#: The days over which `market_features` measures volatility, and so the history to fetch.
WINDOW_DAYS = 90
#: The days over which it measures correlations, if the history is that long.
CORRELATION_DAYS = 180
#: The days of prices that a coin needs to be clustered.
MIN_DAYS = 30

#: Three kinds by flag, and two by k-means. A third cluster would only split the correlations again.
_DEFAULT_KIND_COUNT = 5
#: The kinds overlap, so without hysteresis a coin near a boundary would change kind every week.
_HOLD_MARGIN = 1

_MARKET_FILTERS = (
    Filter(
        rule="still priced in the last 7 days", columns=("days_unpriced",), test="below", value=7
    ),
    Filter(
        rule="history fetched: not waiting for the vendor", columns=("has_history",), test="is_true"
    ),
    Filter(
        rule=f"not too new: {MIN_DAYS} days of prices",
        columns=("days_priced",),
        test="at_least",
        value=MIN_DAYS,
    ),
    Filter(rule="not dead with a frozen price", columns=("is_alive",), test="is_true"),
    Filter(
        rule="shares enough days with the market",
        columns=("benchmark", "volatility", "btc_correlation"),
        test="is_known",
    ),
)
_MARKET_FEATURES = (
    Number(column="volatility", log=True, within=(0.25, 3)),
    # Correlations have no gap, so the boundary would depend on the coins that a source lists.
    # Clipping and weighting put the first boundary near 0.5, where the kinds' names change.
    Number(column="btc_correlation", within=(0.45, 0.55), weight=1000),
)
#: These kinds are too small for k-means to find reliably, so a boolean column defines each.
_GROUP_FLAGS = ("is_pegged", "is_calm", "is_inverse")


def load_coin_recipes(
    names: Sequence[str] = (),
    k: int | None = None,
    k_max: int | None = None,
    method: str | None = None,
) -> list[Recipe]:
    """Load coin recipes, and apply a command's options to each.

    An option that changes a recipe also extends its name, as in `balanced_k8`. An experiment thus
    has a separate series, and does not replace the views or cluster ids of the original.

    Args:
        names: Names of built-in recipes, or paths of TOML files. By default balanced and classic.
        k: Overrides the number of clusters.
        k_max: Overrides the largest k to try.
        method: Overrides the clustering method.

    Raises:
        CoinclustersError: If a recipe is unknown or invalid, or two different ones have one name.
    """
    recipes: dict[str, Recipe] = {}
    for name in names or (BALANCED.name, CLASSIC.name):
        recipe = _override_options(_load_recipe(name), k, k_max, method)
        if recipes.setdefault(recipe.name, recipe) != recipe:
            raise CoinclustersError(f"Two recipes are named {recipe.name}. Rename one of them.")
    return list(recipes.values())


def make_market_recipe(source: str, k: int | None = None, k_max: int | None = None) -> Recipe:
    """Return the recipe that clusters the market into kinds of coin.

    Two kinds are reserved for k-means, and the others go to the flags. The exception is a total of
    two kinds, of which pegged coins are one.

    Args:
        source: The source of the prices. It is the recipe's name, so each source has one series.
        k: The number of kinds, including those that flags define.
        k_max: The largest number of kinds, also including those.
    """
    kind_count = k or k_max or _DEFAULT_KIND_COUNT
    flag_count = max(kind_count - 2, 1) if kind_count > 1 else 0
    flags = _GROUP_FLAGS[:flag_count]
    return Recipe(
        name=source,
        filters=_MARKET_FILTERS,
        features=_MARKET_FEATURES,
        exclude=("market_cap",),
        scale="none",
        group_flags=flags,
        variance=1,
        method="kmeans",
        hold_margin=_HOLD_MARGIN,
        k=2 if kind_count == 2 else k,
        k_max=max((k_max or _DEFAULT_KIND_COUNT) - len(flags), 2),
    )


def _load_recipe(name: str) -> Recipe:
    if name in BUILT_IN_RECIPES:
        return BUILT_IN_RECIPES[name]
    if not Path(name).is_file():
        raise CoinclustersError(
            f"There is no recipe {name}. Name one of {', '.join(BUILT_IN_RECIPES)}, or a TOML file."
        )
    recipe = read_recipe_file(Path(name), BUILT_IN_RECIPES)
    if recipe.name in BUILT_IN_RECIPES:
        raise CoinclustersError(f"{name}: name: {recipe.name} is built in. Choose another name.")
    if recipe.key:
        raise CoinclustersError(f"{name}: key: coins are keyed by Id or symbol. Remove the field.")
    return recipe


def _override_options(
    recipe: Recipe, k: int | None, k_max: int | None, method: str | None
) -> Recipe:
    fields = recipe.model_dump()
    for field, value in {"method": method, "k": k, "k_max": k_max}.items():
        if value is not None and value != fields[field]:
            fields[field] = value
            fields["name"] += f"_{_NAME_PREFIXES[field]}{value}"
    return build_recipe(fields)
