"""The GQA colour streams."""
