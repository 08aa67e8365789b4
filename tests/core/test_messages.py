"""A message names a parameter once, and each interface spells it."""

import pickle
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import (
    Message,
    Parameter,
    make_flow_spelling,
    spell_flag,
    spell_keyword,
    use_spelling,
)

FIELDS = ["id_column", "k_max", "per", "force"]
SPELLINGS = [
    spell_flag,
    spell_keyword,
    make_flow_spelling(FIELDS, is_form=False),
    make_flow_spelling(FIELDS, is_form=True),
]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("k_max"), ["--k-max", "k_max=", "k_max=", "k_max"]),
        (Parameter("id"), ["--id", "id=", "id_column=", "id_column"]),
        (Parameter("force", True), ["--force", "force=True", "force=True", "force"]),
        (Parameter("per", "a b"), ["--per 'a b'", "per='a b'", "per='a b'", "per = a b"]),
        (Parameter("output"), ["--output", "output=", "--output", "--output"]),
    ],
)
def test_each_interface_spells_a_parameter(parameter, expected):
    assert [Message(t"{parameter}").render(spelling) for spelling in SPELLINGS] == expected


def test_an_error_keeps_its_parameters_through_nesting_and_pickling():
    advice = Message.join(" or ", [Parameter("k_max"), Parameter("id")])
    error = pickle.loads(pickle.dumps(CoinclustersError(t"{1234:,} {'rows'!r}: set {advice}.")))
    assert error.message.parameters == [Parameter("k_max"), Parameter("id")]
    with use_spelling(spell_flag):
        assert str(error) == "1,234 'rows': set --k-max or --id."
    assert str(error) == "1,234 'rows': set k_max= or id=."


@given(st.text() | st.sampled_from(["--k-max", "k_max=", "{k_max}"]))
def test_user_text_is_never_respelled(text):
    assert {Message(t"{text}").render(spelling) for spelling in SPELLINGS} == {text}


@given(st.text() | st.sampled_from(["it's", "'$HOME'", "strptime(\"a b\", '%d')"]))
def test_a_suggested_value_is_one_shell_word(value):
    assert shlex.split(spell_flag(Parameter("query", value))) == ["--query", value]
