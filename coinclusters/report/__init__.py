"""The presentation of a run: its summary in sentences, its HTML report and its preview."""
