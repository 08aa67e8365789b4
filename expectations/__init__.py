"""Great Expectations suites. Nothing else imports Great Expectations."""
