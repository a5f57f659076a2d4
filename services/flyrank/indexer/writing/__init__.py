"""Whatever changes a collection goes through these, with or without a running indexer."""
