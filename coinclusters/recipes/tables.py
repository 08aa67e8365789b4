"""The recipe for a user's table: build it from columns and options, and read new rows with it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from pydantic import ValidationError

from coinclusters.cluster.methods import WEIGHED_METHODS, Method, Scale
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.core.strict_model import format_validation_error
from coinclusters.recipes.columns import (
    ColumnRoles,
    format_column_reasons,
    infer_column_roles,
    infer_ordinal_order,
    list_column_notes,
    suggest_aggregation,
)
from coinclusters.recipes.recipe import (
    Category,
    Feature,
    Number,
    Recipe,
    build_recipe,
    read_recipe_fields,
    read_recipe_file,
)
from coinclusters.sources.columns.cells import list_strings
from coinclusters.sources.options import ReadOptions, StringTuple
from coinclusters.sources.table import Calendar, Table, find_column, get_column_kind, match_columns
from coinclusters.sources.table_reader import FittedSchema, read_frame, read_table

#: The default `k_max` when model selection chooses k.
AUTO_K_MAX = 50
#: The name of every table's recipe, so that a table has one series whatever its options.
_RECIPE_NAME = "segment"
#: The fields of `TableOptions` whose keyword in `fit` has another name.
_FIELDS_BY_KEYWORD = {"id": "key", "recipe": "recipe_file"}


#: By the name of a DuckDB type. All other types are numbers.
_KINDS_BY_TYPE = {"varchar": "text", "boolean": "boolean"}


class TableOptions(ReadOptions):
    """The options of `segment` and `fit`. An option that is not set is inferred from the table.

    Attributes:
        columns: The columns to cluster on.
        exclude: The columns to profile, but not to cluster on.
        log: The numeric columns to take the logarithm of.
        scale: How to scale the features.
        k: The number of clusters.
        k_max: The largest k to try.
        method: The clustering method.
        recipe_file: The path of a TOML recipe. The other options override its fields.
    """

    columns: StringTuple = ()
    exclude: StringTuple = ()
    log: StringTuple = ()
    scale: Scale | None = None
    k: int | None = None
    k_max: int | None = None
    method: Method | None = None
    recipe_file: str | None = None

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Build the options from `keywords`, which are named as in `fit`. None means not set.

        If `recipe` names a file that contains only options, they are the defaults of `keywords`.

        Raises:
            CoinclustersError: If an option is unknown or invalid.
        """
        fields = {}
        for keyword, value in keywords.items():
            if value is not None:
                name = _FIELDS_BY_KEYWORD.get(keyword, keyword)
                fields[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        path = fields.get("recipe_file")
        if isinstance(path, str) and (defaults := _read_options_file(Path(path))):
            del fields["recipe_file"]
            # A command passes False for a switch that was not given.
            fields = defaults | {
                name: value for name, value in fields.items() if value is not False
            }
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise CoinclustersError(f"The options: {format_validation_error(error)}.") from None

    def get_read_options(self) -> ReadOptions:
        """Return the options for reading the table: these, and else those of the recipe file."""
        file_recipe = self.read_recipe()
        defaults = file_recipe.explicit_read_options if file_recipe else {}
        return ReadOptions(**defaults | self.explicit_read_options)

    def list_features(self) -> list[str]:
        """Return the columns that these options or the recipe file name as features."""
        file_recipe = self.read_recipe()
        return file_recipe.input_columns if file_recipe else [*self.columns, *self.log]

    def read_recipe(self) -> Recipe | None:
        """Return the recipe in `recipe_file`, or None if that is not set.

        Raises:
            CoinclustersError: If the file is invalid, or `columns` or `log` is set too.
        """
        if self.recipe_file is None:
            return None
        if self.columns or self.log:
            raise CoinclustersError(
                t"A recipe file lists its own columns. "
                t"Drop {Parameter('columns')} and {Parameter('log')}."
            )
        return read_recipe_file(Path(self.recipe_file), {})


class FramePlan(NamedTuple):
    """A frame that was read as a `table`, with its `recipe` and the `notes` on its columns."""

    table: Table
    recipe: Recipe
    notes: list[Text]


def plan_frame(data: Any, options: TableOptions) -> FramePlan:
    """Read the frame `data` with `options`, and build its recipe with `plan_table_recipe`."""
    table = read_frame(data, options.get_read_options(), features=options.list_features())
    return FramePlan(table, *plan_table_recipe(table, options))


def plan_table_recipe(table: Table, options: TableOptions) -> tuple[Recipe, list[Text]]:
    """Build the recipe for `table`, from `options` and from the values of its columns.

    Returns:
        The recipe, and notes on the columns that it uses and omits.

    Raises:
        CoinclustersError: If an option is invalid for `table`, or no column can be a feature.
    """
    names = list(table.rows.columns[1:])
    read_options, file_recipe = options.get_read_options(), options.read_recipe()
    exclude = (*file_recipe.exclude, *options.exclude) if file_recipe else options.exclude
    excluded = list(dict.fromkeys(find_column(names, name) for name in exclude))
    if file_recipe:
        roles = ColumnRoles()
        fields = _resolve_column_names(file_recipe, names, excluded)
    else:
        typed_columns = match_columns(names, [*read_options.category, *read_options.number])
        roles = infer_column_roles(table, typed_columns)
        features = _build_features(table, options, roles, excluded)
        fields = _choose_default_fields(table, options, features)
    if options.scale:
        # The option `standard` gives a category the variance of one number, as `balanced` does.
        fields["scale"] = "balanced" if options.scale == "standard" else options.scale
    fields |= options.model_dump(include={"k", "k_max", "method"}, exclude_none=True)
    fields |= read_options.explicit_read_options
    fields |= {"name": _RECIPE_NAME, "key": table.key_column, "exclude": excluded}
    recipe = build_recipe(fields)
    return recipe, list_column_notes(table, recipe, roles)


def read_new_file(
    content: bytes,
    source: str,
    recipe: Recipe,
    stored_types: Mapping[str, Any],
    decimal_marks: Mapping[str, str],
    calendar: Calendar | None,
) -> Table:
    """Read a file of new rows for a stored model.

    Args:
        content: The file's bytes.
        source: The file's name, for messages.
        recipe: The fitted recipe.
        stored_types: The DuckDB type of each column of the fitted rows.
        decimal_marks: The decimal mark of the fitted file, by its field separator.
        calendar: How the dates of the fitted file were read.
    """
    schema = FittedSchema(_get_kinds(recipe, stored_types), decimal_marks, calendar)
    return _read_with_optional_key(
        partial(read_table, content, source, fitted_schema=schema), recipe
    )


def read_new_frame(
    data: Any,
    recipe: Recipe,
    stored_types: Mapping[str, Any],
    decimal_marks: Mapping[str, str],
    calendar: Calendar | None,
) -> Table:
    """Read the frame `data` as new rows. The other arguments are those of `read_new_file`."""
    schema = FittedSchema(_get_kinds(recipe, stored_types), decimal_marks, calendar)
    if hasattr(data, "read_all"):  # A stream can be read only once.
        data = data.read_all()
    return _read_with_optional_key(partial(read_frame, data, fitted_schema=schema), recipe)


def _read_options_file(path: Path) -> dict[str, Any]:
    """Return the fields of the recipe file `path` if all are options, or else an empty dict."""
    try:
        fields = read_recipe_fields(path)
    except CoinclustersError:
        return {}  # It is raised again when the file is read as a recipe.
    fields.pop("name", None)
    return fields if set(fields) <= set(TableOptions.model_fields) - {"recipe_file"} else {}


def _resolve_column_names(recipe: Recipe, names: list[str], excluded: list[str]) -> dict[str, Any]:
    """Return the fields of `recipe` with column names from `names`, without the `excluded`."""
    resolved = {name: find_column(names, name) for name in recipe.required_columns}
    fields = recipe.model_dump()
    for row_filter in fields["filters"]:
        row_filter["columns"] = [resolved[name] for name in row_filter["columns"]]
    for feature in fields["features"]:
        feature["column"] = resolved[feature["column"]]
        if feature.get("fallback"):
            feature["fallback"] = resolved[feature["fallback"]]
    fields["features"] = [
        feature for feature in fields["features"] if feature["column"] not in excluded
    ]
    fields["group_flags"] = [resolved[name] for name in recipe.group_flags]
    return fields


def _build_features(
    table: Table, options: TableOptions, roles: ColumnRoles, excluded: list[str]
) -> list[Feature]:
    """Return a feature for each column in `options.columns`, or else in `roles.kinds`."""
    names, kinds = list(table.rows.columns[1:]), roles.kinds
    log_columns = {find_column(names, name) for name in options.log}
    if options.columns:
        requested = [find_column(names, name) for name in options.columns]
        kinds = {name: kinds.get(name) or get_column_kind(table.rows[name]) for name in requested}
    kinds = {name: kind for name, kind in kinds.items() if name not in excluded}
    if table.rows.empty:
        raise CoinclustersError("The table is empty: it has no rows of data. Export it again.")
    if not kinds:
        reasons = roles.exclusion_reasons | dict.fromkeys(excluded, "excluded")
        message = Message(
            t"No column can be clustered on: {format_column_reasons(reasons)}. "
            t"Name the ones to use with {Parameter('columns')}."
        )
        if roles.repeated_ids:
            message = Message(t"{message} {suggest_aggregation(roles.repeated_ids)}")
        raise CoinclustersError(message)
    if invalid := sorted(name for name in log_columns if kinds.get(name) != "number"):
        raise CoinclustersError(
            t"{Parameter('log')} names {invalid[0]}, which is not one of the numeric features. "
            t"Drop it from {Parameter('log')}, or add it to {Parameter('columns')} or "
            t"{Parameter('number')}."
        )
    return [
        Number(column=name, log=name in log_columns)
        if kind == "number"
        else Category(column=name, order=_find_category_order(table, name))
        for name, kind in kinds.items()
    ]


def _find_category_order(table: Table, name: str) -> tuple[str, ...]:
    if name in table.orders:
        return table.orders[name]
    values = table.rows[name]
    return infer_ordinal_order(list_strings(values.unique())) if values.dtype == "str" else ()


def _choose_default_fields(
    table: Table, options: TableOptions, features: Sequence[Feature]
) -> dict[str, Any]:
    """Return the recipe's fields that depend on `features`, where there is no recipe file."""
    method, scale = options.method or "auto", options.scale or "auto"
    if "auto" in (method, scale):
        features = [_allow_missing_values(feature) for feature in features]
    fields: dict[str, Any] = {"features": tuple(features), "method": method, "scale": scale}
    if method == "auto" or (method in WEIGHED_METHODS and scale == "auto"):
        fields["k_max"] = AUTO_K_MAX
    if scale == "auto" or all(isinstance(feature, Number) for feature in features):
        fields["variance"] = 1.0
    if not options.columns:
        # A number with two values splits the rows as sharply as a category does.
        fields["damp_unrelated"] = scale == "auto" or any(
            isinstance(feature, Category) or _is_binary(table.rows[feature.column])
            for feature in features
        )
    return fields


def _allow_missing_values(feature: Feature) -> Feature:
    field = "fill_gaps" if isinstance(feature, Number) else "keep_missing"
    return feature.model_copy(update={field: True})


def _is_binary(values: pd.Series) -> bool:
    return values.head(100).nunique() <= 2 and values.nunique() == 2


def _get_kinds(recipe: Recipe, stored_types: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: _KINDS_BY_TYPE.get(stored_types[name].id, "number")
        for name in recipe.required_columns
    }


def _read_with_optional_key(read: Callable[[ReadOptions], Table], recipe: Recipe) -> Table:
    """Call `read` with the recipe's options, and again without its key if the rows lack that."""
    options = ReadOptions(**recipe.explicit_read_options)
    if recipe.key and not recipe.per:
        with suppress(CoinclustersError):
            return read(options)
    return read(options.model_copy(update={"key": None}))
