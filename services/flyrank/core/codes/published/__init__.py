"""The codes of the paper and the slides. Only a collection that has chosen one imports them."""
