"""The number of the decoder's way to read files. It is stored with each clip's rows.

Raise it with each fix that gives other frames or samples for some files, and teach `media/fixes.py` to find those.
"""

READING = 1
