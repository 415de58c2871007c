"""Readers, prepared stores and built-in worlds. Nothing here imports torch."""
