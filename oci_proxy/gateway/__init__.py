"""The pipeline that every request to OCI passes through. It knows no HTTP. Start reading at `pipeline.serve`.

pipeline       the life of a request
caller         what a request carries in; `keys` finds its key, and `key_service` keeps the keys up to date
record         what it records on its way
bodies         parses it within the `memory` budget; `offload` keeps large work off the event loop
operations     what it can ask for: a generation, embeddings, a ranking, a moderation or speech
residency      where it may go; `conversations` finds the tag that keeps its turns in one place
accounting     what it may use, and what it did use; `end_users` names the person that it was for
in_flight      its place among the calls in flight; `deadlines` ends it if it takes too long
dispatch       its calls to OCI, with failover, `hedging` and `fanout`
stored_media   the uploads that it names; `pdfs` reads its documents, by running `pdf_text`
relay          where its reply goes; `reply_cache` is the seam through which a cache can give that reply
service        what a worker holds while it runs; `snapshot` is the part of that which a reload replaces
quota_sharing  tells the other workers how this one uses each quota

`background`, `batches` and `socket_turns` call `serve` for work that is not one HTTP request.
"""
