"""The Jinja templates and style sheets of the report."""
