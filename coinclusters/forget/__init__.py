"""Erase data permanently.

`selection` finds what a `Scope` covers, `plan` adds the effects on what remains, and `erasure`
executes that plan. Only `erasure` imports Prefect, so that a preview does not have to.
"""
