"""The HTTP API's handlers. Routing, access and OpenAPI all read their tables."""
