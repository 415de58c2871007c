"""GQA's reader, its store of crops, and its built-in world."""
