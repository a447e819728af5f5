"""`featurize serve`: a store in the browser. `api.py` lists its addresses, and `static/` holds the page."""
