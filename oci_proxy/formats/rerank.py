"""OCI's rerankText action."""

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.tasks import RerankRequest

PATH = "/actions/rerankText"


def encode(ranking: RerankRequest) -> Json:
    optional = {
        "topN": ranking.top_n and min(ranking.top_n, len(ranking.documents)),
        "maxChunksPerDocument": ranking.max_chunks,
        "maxTokensPerDocument": ranking.max_tokens,
    }
    return {"input": ranking.query, "documents": ranking.documents} | {k: v for k, v in optional.items() if v}


def decode(reply: Json, ranking: RerankRequest) -> list[tuple[int, float]]:
    """Each document's index and score, best first."""
    ranks = [(int(rank["index"]), float(rank["relevanceScore"])) for rank in reply["documentRanks"]]
    if not all(0 <= index < len(ranking.documents) for index, _ in ranks):
        raise bad_reply("ranks a document that was not sent")
    return sorted(ranks, key=lambda rank: -rank[1])
