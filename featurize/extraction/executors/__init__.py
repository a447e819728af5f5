"""The places where extraction runs."""
