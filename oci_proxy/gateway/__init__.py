"""The pipeline that every request to OCI passes through. It knows no HTTP. Start reading at `pipeline.serve`.

pipeline     the life of a request
caller       what a request carries in
record       what it records on its way
operations   what it can ask for: a generation, embeddings, a ranking or a moderation
dispatch     its calls to OCI, with failover
relay        where its reply goes
service      what a worker holds while it runs; `snapshot` is the part of that which a reload replaces
"""
