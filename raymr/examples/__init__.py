"""Runnable examples: `python -m raymr.examples.wordcount --help`."""
