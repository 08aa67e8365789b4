"""Messages that hold the names of parameters as data, so that each interface can spell them.

>>> message = Message(t"Try a larger {Parameter('k_max')}.")
>>> message.render(spell_flag), message.render(spell_keyword)
('Try a larger --k-max.', 'Try a larger k_max=.')

`str(message)` uses the spelling of the active interface, which `use_spelling` sets. The default is
that of Python keywords.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from string.templatelib import Template, convert


@dataclass(frozen=True)
class Parameter:
    """A parameter that the user can set.

    Attributes:
        name: Its name as a keyword of `fit`, such as `k_max`.
        value: A value to suggest for it. True stands for a switch that is on.
    """

    name: str
    value: str | int | None = None

    def __str__(self) -> str:
        return _spelling.get()(self)


type Spelling = Callable[[Parameter], str]


def spell_flag(parameter: Parameter) -> str:
    """Spell a parameter for the command line: `--per customer_id`."""
    flag = f"--{parameter.name.replace('_', '-')}"
    if parameter.value is None or parameter.value is True:
        return flag
    value = str(parameter.value)
    if "'" in value and not re.search(r'["$`\\!]', value):
        return f'{flag} "{value}"'  # Easier to read than what `shlex` makes of an apostrophe.
    return f"{flag} {shlex.quote(value)}"


def spell_keyword(parameter: Parameter) -> str:
    """Spell a parameter for a Python call: `per='customer_id'`."""
    return f"{parameter.name}={'' if parameter.value is None else repr(parameter.value)}"


#: The flows' names for the parameters that `fit` and the commands name differently.
_FLOW_PARAMETERS = {"id": "id_column", "recipe": "recipes"}


def make_flow_spelling(fields: Collection[str], *, is_form: bool) -> Spelling:
    """Return the spelling for a run of a flow.

    Args:
        fields: The names of the flow's parameters. Any other parameter belongs to a command, and
            is spelled as a flag.
        is_form: Whether the run has a form in the Prefect UI. Otherwise it is a Python call.
    """

    def spell(parameter: Parameter) -> str:
        name, value = parameter.name, parameter.value
        field = name if name in fields else _FLOW_PARAMETERS.get(name)
        if field is None or field not in fields:
            return spell_flag(parameter)
        if not is_form:
            return spell_keyword(Parameter(field, value))
        return field if value is None or value is True else f"{field} = {value}"

    return spell


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=spell_keyword)


def get_spelling() -> Spelling:
    """Return the spelling of the active interface."""
    return _spelling.get()


@contextmanager
def use_spelling(spelling: Spelling) -> Iterator[None]:
    """Make `spelling` the one that `str` applies to messages within the block."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


class Message:
    """Text for the user, in which parameters are not spelled yet.

    Args:
        sources: The pieces of the text, in order. In a template, a `Parameter` or `Message` is
            kept as data, and any other value is formatted as in an f-string.
    """

    def __init__(self, *sources: Template | Text | Parameter) -> None:
        self.parts = tuple(part for source in sources for part in _split_parts(source))

    @classmethod
    def join(cls, separator: str, sources: Iterable[Template | Text | Parameter]) -> Message:
        """Concatenate `sources` with `separator` between them, like `str.join`."""
        return cls(*[piece for source in sources for piece in (separator, source)][1:])

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters that the text names."""
        return [part for part in self.parts if isinstance(part, Parameter)]

    def render(self, spelling: Spelling) -> str:
        """Return the text with each parameter in `spelling`."""
        return "".join(part if isinstance(part, str) else spelling(part) for part in self.parts)

    def __str__(self) -> str:
        return self.render(_spelling.get())

    def __repr__(self) -> str:
        return f"Message({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self.parts == other.parts

    def __hash__(self) -> int:
        return hash(self.parts)


#: A note or an error message. It is a `Message` if it may name a parameter.
type Text = str | Message


def _split_parts(source: Template | Text | Parameter) -> Iterator[str | Parameter]:
    if isinstance(source, Message):
        yield from source.parts
    elif not isinstance(source, Template):
        yield source
    else:
        for item in source:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Message | Parameter):
                yield from _split_parts(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
