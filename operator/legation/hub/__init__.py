"""What features share: the cache, status, grants, stored state, published results, and Protocols between them."""
