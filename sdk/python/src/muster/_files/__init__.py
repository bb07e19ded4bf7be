"""Choosing, uploading and fetching files. Paths in a tree are bytes, joined by slashes."""
