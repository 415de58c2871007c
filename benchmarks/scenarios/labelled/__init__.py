"""Scenarios on the table of labelled images: `attributes` and `classes`, and what GQA shares with them."""
