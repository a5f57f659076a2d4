"""What flyrank's processes and clients say to each other."""
