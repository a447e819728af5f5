"""From clips to stored features: `extract.py` plans the work, an executor runs it, and `worker.py` does it."""
