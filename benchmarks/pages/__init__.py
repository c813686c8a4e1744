"""One module for each page of results in docs/. Its `blocks` are what `publish.py` writes there."""
