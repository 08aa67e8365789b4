"""The `Recipe` model, and reading one from a TOML file. docs/recipes.md is the user's reference.

The fields of these models are stored as JSON with every run, so renaming one needs a migration.
"""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from coinclusters.cluster.methods import Method
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.limits import MAX_K
from coinclusters.core.strict_model import StrictModel, format_validation_error
from coinclusters.sources.options import ReadOptions

FilterTest = Literal["is_true", "is_known", "above", "at_least", "below", "at_most", "one_of"]
_MinorityShare = Annotated[float, Field(ge=0, lt=0.5)]
_Weight = Annotated[float, Field(gt=0, le=1000)]


class Filter(StrictModel):
    """A condition that a row must meet to be clustered.

    Attributes:
        rule: The filter's name in reports and exclusions.
        columns: The columns that must each pass `test`. A missing value fails every test.
        test: The comparison.
        value: The number to compare with, or the allowed values for `one_of`.
    """

    rule: str = Field(min_length=1)
    columns: tuple[str, ...] = Field(min_length=1)
    test: FilterTest
    value: float | tuple[str, ...] | tuple[float, ...] | None = None

    @property
    def kind(self) -> str | None:
        """The kind of column that `value` can be compared with, or None if any kind can."""
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        if not values or values[0] is None:
            return None
        return "category" if isinstance(values[0], str) else "number"

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        if self.test in ("is_true", "is_known"):
            if self.value is not None:
                raise ValueError(f"the test {self.test} takes no value")
        elif self.test == "one_of":
            if not isinstance(self.value, tuple):
                raise ValueError("the test one_of takes a list of texts or of numbers as its value")
        elif not isinstance(self.value, float):
            raise ValueError(f"the test {self.test} takes a number as its value")
        return self


class Number(StrictModel):
    """A numeric feature.

    Attributes:
        column: The source column.
        log: Whether to take the logarithm.
        within: The range to clip the values to, before the logarithm.
        offset: The number to add before the logarithm, for a column with zeros.
        clip: The share of rows to winsorize at each end.
        missing: Sentinel values that stand for a missing value, such as 999.
        fallback: The column to use where this one is missing or not positive.
        block: The name of a group of features that share one unit of variance.
        weight: The factor on the feature's variance.
        keep_missing: Whether to replace a missing value with the median, and add an indicator.
        fill_gaps: Whether to impute a missing value from similar rows.
    """

    kind: Literal["number"] = "number"
    column: str
    log: bool = False
    within: tuple[float, float] | None = None
    offset: float | None = Field(default=None, ge=0)
    clip: _MinorityShare = 0
    missing: tuple[float, ...] = ()
    fallback: str | None = None
    block: str | None = None
    weight: _Weight = 1
    keep_missing: bool = False
    fill_gaps: bool = False

    @property
    def allows_missing(self) -> bool:
        """Whether rows in which the feature is missing are clustered."""
        return self.keep_missing or self.fill_gaps


class Category(StrictModel):
    """A categorical feature. It is one-hot encoded, unless it has an `order`.

    Attributes:
        column: The source column.
        order: The levels of an ordinal scale, in ascending order.
        fold: Whether to normalize spellings, and to split hybrids such as `PoW/PoS`.
        pool_under: Values with less than this share of the rows are pooled as "other".
        block: The name of a group of features that share one unit of variance.
        weight: The factor on the feature's variance.
        keep_missing: Whether to encode a missing value as the category "unknown".
    """

    kind: Literal["category"] = "category"
    column: str
    order: tuple[str, ...] = ()
    fold: bool = True
    pool_under: _MinorityShare = 0.01
    block: str | None = None
    weight: _Weight = 1
    keep_missing: bool = False

    @property
    def allows_missing(self) -> bool:
        """Whether rows in which the feature is missing are clustered."""
        return self.keep_missing

    @property
    def fill_gaps(self) -> bool:
        """Whether missing values are imputed as in a `Number`. Only an ordinal scale can be."""
        return self.keep_missing and bool(self.order)


Feature = Annotated[Number | Category, Field(discriminator="kind")]


class Recipe(ReadOptions):
    """The configuration that determines a run's clusters, given its input.

    Attributes:
        name: The name of the series of runs.
        filters: The conditions on rows, in the order in which they are applied.
        features: The columns to cluster on, with their preprocessing.
        exclude: The columns to profile, but not to cluster on.
        scale: `standard` gives each encoded column unit variance, and `balanced` each block.
            `auto` also selects logarithms, clipping and sentinels from the values. `none` only
            centers the columns.
        damp_unrelated: Whether to down-weight a block that is independent of the others.
        group_unknown: Whether the rows with no known category form a separate cluster.
        group_flags: Boolean columns that each define a cluster. A row joins its first true one.
        components: The number of principal components to keep. By default `variance` decides.
        variance: The share of the variance that the principal components must explain.
        method: The clustering method.
        k: The number of clusters. By default it is selected between `k_min` and `k_max`.
        k_min: The smallest k to select.
        k_max: The largest k to try.
        seed: The random seed for fitting and resampling.
        hold_margin: A row stays in its previous cluster while that centroid is at most this share
            farther than the nearest.
    """

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,79}$")
    filters: tuple[Filter, ...] = ()
    features: tuple[Feature, ...] = Field(min_length=1)
    exclude: tuple[str, ...] = ()
    scale: Literal["auto", "standard", "balanced", "none"] = "balanced"
    damp_unrelated: bool = False
    group_unknown: bool = False
    group_flags: tuple[str, ...] = ()
    components: int | None = Field(default=None, ge=1, strict=True)
    variance: float = Field(default=0.8, gt=0, le=1)
    method: Method = "kmeans"
    k: int | None = Field(default=None, ge=1, le=MAX_K, strict=True)
    k_min: int = Field(default=2, ge=2, le=MAX_K, strict=True)
    k_max: int = Field(default=10, ge=2, le=MAX_K, strict=True)
    seed: int = Field(default=0, ge=0, lt=2**31, strict=True)
    hold_margin: float = Field(default=0, ge=0, le=1)

    @property
    def has_auto_option(self) -> bool:
        """Whether `method` or `scale` is `auto`, and so is selected from the data."""
        return "auto" in (self.method, self.scale)

    @property
    def feature_columns(self) -> list[str]:
        """The column of each feature."""
        return [feature.column for feature in self.features]

    @property
    def input_columns(self) -> list[str]:
        """The columns that are encoded: those of the features, and their fallbacks."""
        numbers = [feature for feature in self.features if isinstance(feature, Number)]
        fallbacks = [feature.fallback for feature in numbers if feature.fallback]
        return list(dict.fromkeys(self.feature_columns + fallbacks))

    @property
    def required_columns(self) -> list[str]:
        """The columns that an input must have, for the filters, features and `group_flags`."""
        return list(dict.fromkeys([*self._filter_columns, *self.input_columns, *self.group_flags]))

    @property
    def effective_filters(self) -> tuple[Filter, ...]:
        """`filters`, and a last one for the features that could otherwise still be missing."""
        filter_columns = self._filter_columns
        unchecked = tuple(
            feature.column
            for feature in self.features
            if not feature.allows_missing and feature.column not in filter_columns
        )
        if not unchecked:
            return self.filters
        implied_filter = Filter(rule="no feature is missing", columns=unchecked, test="is_known")
        return (*self.filters, implied_filter)

    def is_equivalent_request(self, other: Recipe) -> bool:
        """Return whether a run of this recipe may keep the choices of an earlier run of `other`.

        That holds for equal recipes. It also holds if this one has an `auto` option and requests
        the same k, filters and features, while `other` has either the same `method`, `scale` and
        `k_max`, or is k-means on balanced columns where this one's `method` is `auto`.
        """
        if self == other:
            return True
        if not self.has_auto_option or (self.k, self.filters) != (other.k, other.filters):
            return False
        if self._feature_signatures != other._feature_signatures:
            return False
        if self.method == "auto" and (other.method, other.scale) == ("kmeans", "balanced"):
            return True
        return (self.method, self.scale, self.k_max) == (other.method, other.scale, other.k_max)

    @property
    def _filter_columns(self) -> list[str]:
        return [column for row_filter in self.filters for column in row_filter.columns]

    @property
    def _feature_signatures(self) -> set[tuple[str, float, bool]]:
        return {
            (feature.column, feature.weight, isinstance(feature, Number) and feature.log)
            for feature in self.features
        }

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        columns = self.feature_columns
        if duplicates := [column for column in columns if columns.count(column) > 1]:
            raise ValueError(f"features: {duplicates[0]} is listed twice")
        if self.k_min > 2 and self.has_auto_option:
            raise ValueError("k_min: it needs a method and a scale other than auto")
        is_plain_kmeans = self.method == "kmeans" and not self.group_unknown
        if self.hold_margin and not is_plain_kmeans:
            raise ValueError("hold_margin: it needs the method kmeans, without group_unknown")
        if self.group_flags and (not is_plain_kmeans or self.has_auto_option):
            raise ValueError(
                "group_flags: it needs the method kmeans and a scale other than auto, without "
                "group_unknown"
            )
        if self.k and self.k <= len(self.group_flags):
            raise ValueError("k: it must be greater than the number of group_flags")
        return self


def build_recipe(fields: Mapping[str, Any], origin: str = "The options") -> Recipe:
    """Validate `fields`, and return them as a recipe.

    Raises:
        CoinclustersError: If they are invalid. The message starts with `origin`.
    """
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        raise CoinclustersError(f"{origin}: {format_validation_error(error)}.") from None


def read_recipe_file(path: Path, bases: Mapping[str, Recipe]) -> Recipe:
    """Read a recipe from a TOML file.

    Args:
        path: The file. Its name is the recipe's default `name`.
        bases: By name, the recipes that its field `extends` can inherit from.

    Raises:
        CoinclustersError: If the file cannot be read, or is not a valid recipe.
    """
    fields = read_recipe_fields(path)
    inherited: dict[str, Any] = {}
    if "extends" in fields:
        base = str(fields.pop("extends"))
        if base not in bases:
            advice = f"Name one of {', '.join(bases)}" if bases else "Only coin recipes have a base"
            raise CoinclustersError(f"{path}: extends: there is no recipe {base}. {advice}.")
        inherited = bases[base].model_dump()
        if "variance" in fields:  # An inherited `components` would take precedence over it.
            inherited["components"] = None
    name = re.sub(r"\W+", "_", path.stem.lower(), flags=re.ASCII)
    if not name[:1].isalpha():
        name = f"recipe_{name}"
    return build_recipe(inherited | {"name": name} | fields, str(path))


def read_recipe_fields(path: Path) -> dict[str, Any]:
    """Return the unvalidated fields of the TOML file `path`, or raise `CoinclustersError`."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CoinclustersError(f"{path} cannot be read as a TOML recipe: {error}.") from None
