"""The base class of every value that is stored as JSON, or that users write in a file."""

from pydantic import BaseModel, ConfigDict, ValidationError

#: Replacements for pydantic's messages, by error type.
_ERROR_MESSAGES = {
    "extra_forbidden": "there is no such field",
    "union_tag_not_found": "it needs a 'kind', number or category",
}
#: The union members that pydantic includes in an error's location. They are not fields.
_UNION_TAGS = ("number", "category", "float")


class StrictModel(BaseModel):
    """An immutable model that rejects unknown fields, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def format_validation_error(error: ValidationError) -> str:
    """Format each failure in `error` as `features[1].clip: reason`, with indices from 1."""
    failures = error.errors()
    # A list whose only item is invalid is also reported as too short, which is misleading.
    failures = [failure for failure in failures if failure["type"] != "too_short"] or failures
    messages = []
    for failure in failures:
        field = _format_location(failure["loc"])
        reason = _ERROR_MESSAGES.get(failure["type"], failure["msg"]).removeprefix("Value error, ")
        messages.append(f"{field}: {reason}" if field else reason)
    return "; ".join(messages)


def _format_location(location: tuple[int | str, ...]) -> str:
    path = ""
    for part in location:
        if isinstance(part, int):
            path += f"[{part + 1}]"
        elif part not in _UNION_TAGS and not part.startswith("tuple["):
            path += f".{part}"
    return path.removeprefix(".")
