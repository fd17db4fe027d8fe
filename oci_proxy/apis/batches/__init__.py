"""The batch APIs of OpenAI and Anthropic."""
