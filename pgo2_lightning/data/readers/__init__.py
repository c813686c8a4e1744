"""One reader a format. Each returns `Rows`."""
