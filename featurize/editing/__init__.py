"""Change what a store holds without computing anything: remove from it, and copy, merge or rename."""
