"""OCI's OpenAI-compatible endpoint: Responses with hosted tools, and speech. No real reply from it has been seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oci_proxy.emulator.errors import ApiError
from oci_proxy.emulator.models import Model, ocid

BASES = ("/openai/v1/", "/v1/")
PATHS = ("/openai/v1/responses", "/v1/responses", "/openai/v1/audio/speech")
REGION_KEYS = {
    "us-ashburn-1": "iad",
    "us-chicago-1": "ord",
    "us-phoenix-1": "phx",
    "sa-saopaulo-1": "gru",
    "eu-frankfurt-1": "fra",
    "uk-london-1": "lhr",
    "me-riyadh-1": "ruh",
    "ap-hyderabad-1": "hyd",
    "ap-osaka-1": "kix",
}


@dataclass(slots=True)
class Project:
    """A region's Generative AI project, and the vector stores beside it."""

    region: str
    vector_stores: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each store's id, the text of each file by its name."""

    def __post_init__(self) -> None:
        self.vector_stores[f"vs_{self.region_key}_emulator"] = {"tides.md": "Low tide is at noon."}

    @property
    def id(self) -> str:
        return ocid("generativeaiproject", self.region, "project")

    @property
    def region_key(self) -> str:
        return REGION_KEYS.get(self.region, "")


def check_headers(headers: Mapping[str, str], project: Project, model: Model, *, bearer: bool) -> None:
    is_speech = model.kind == "speech"
    compartment = "CompartmentId" if is_speech else "opc-compartment-id"
    if not bearer and not headers.get(compartment):
        raise ApiError("Compartment ID must be provided.", reason=f"a signed call needs the {compartment} header")
    if "OpenAI-Project" in headers:
        if headers["OpenAI-Project"] != project.id:
            raise ApiError("Invalid OpenAI project")
    elif not is_speech and not model.name.startswith(("openai.gpt-4", "openai.gpt-5")):
        needed = "'OpenAI-Project' or 'opc-conversation-store-id' header"
        raise ApiError(f"Non-OpenAI models require {needed} for the Responses API")
