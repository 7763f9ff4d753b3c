"""A rate-limited, retrying HTTP client, its download cache, and the provider that uses them."""
