"""What the trainer iterates over: the offline buffer and the query stream."""
