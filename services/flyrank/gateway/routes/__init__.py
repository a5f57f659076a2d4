"""The API's handlers, which know nothing of the port that a request came by."""
