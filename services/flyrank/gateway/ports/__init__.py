"""The two ways in, HTTP and a stream of MessagePack maps, around the same routes."""
