"""The searches. They run on the host, and drive compiled steps."""
