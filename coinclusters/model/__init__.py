"""The fitted model, which is stored as JSON and labels new rows."""
