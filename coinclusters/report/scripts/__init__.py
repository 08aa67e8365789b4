"""The JavaScript of the report. `page.py` concatenates the files into one script element."""
