"""Plumbing that knows nothing of click logs, and never imports torch."""
