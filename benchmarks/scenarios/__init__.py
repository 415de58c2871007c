"""Splits and streams."""
