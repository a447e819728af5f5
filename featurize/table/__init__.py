"""A store as a table, with a row for each clip or shot and a column for each score."""
