"""OpenAI and Anthropic APIs on Oracle Cloud (OCI) Generative AI."""

__version__ = "0.2.0"
