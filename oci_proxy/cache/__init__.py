"""The cache of replies: a leaf that the pipeline does not import.

service      decides whether a request uses the cache, and attaches it to the operation
lookups      a generation, a ranking or embeddings, answered from the cache where that is possible
sharing      one call to OCI for identical requests in flight
entries      the rows in the state store
events       a reply's events as JSON
"""
