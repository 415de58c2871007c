"""MAC and S-MAC."""
