"""The manual covers the whole product, and its examples run."""

import re

import sql_reference
from support import ROOT

from coinclusters.cli.main import coinclusters
from coinclusters.recipes.recipe import Category, Filter, Number, Recipe

DOCS = ROOT / "docs"
SOURCE = ("flows", "tasks", "expectations", "warehouse", "coinclusters")


def test_every_command_and_option_is_documented():
    page = (DOCS / "commands.md").read_text()
    documented = {
        (option, command)
        for option, commands in re.findall(r"^\| `(--[\w-]+).*?` \| (.+?) \|", page, re.MULTILINE)
        for command in commands.split(", ")
    }
    assert documented == {
        (option, name)
        for name, command in coinclusters.commands.items()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--") and option != "--home"
    }
    assert set(re.findall(r"^\| `([a-z]+)", page, re.MULTILINE)) == set(coinclusters.commands)


def test_every_setting_is_documented():
    setting = re.compile(r"(?:COINCLUSTERS|CRYPTOCOMPARE|COINPAPRIKA)_[A-Z_]+")
    code = "".join(path.read_text() for name in SOURCE for path in (ROOT / name).rglob("*.py"))
    assert set(setting.findall(code)) == set(setting.findall((DOCS / "commands.md").read_text()))


def test_every_recipe_field_is_documented():
    fields = {name for model in (Recipe, Filter, Number, Category) for name in model.model_fields}
    rows = re.findall(r"^\| `(\w+)` \|", (DOCS / "recipes.md").read_text(), re.MULTILINE)
    assert set(rows) == fields | {"extends"}


def test_every_relation_and_column_is_documented():
    page = sql_reference.render()
    assert "None" not in page
    assert sql_reference.PAGE.read_text() == page, "Run: python tests/sql_reference.py"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in readme] == []


def test_each_documented_query_has_an_answer_in_the_demo(workspace):
    workspace.run(*workspace.write_coins(3, coins=3000))
    queries = re.findall(r"```sql\n(.*?)```", (DOCS / "queries.md").read_text(), re.DOTALL)
    assert len(queries) >= 10
    for query in queries:
        assert workspace.sql(query), query
