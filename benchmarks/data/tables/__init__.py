"""The reader of a user's own labelled images: tables, label folders, path patterns and the CZSL layout."""
