"""Parsing the free-text replies of language models, for the server backend and for `score`."""
