# Which parts of Oracle's price list bill which models. Its rows hold no model ids, and their names are irregular.
# `models` are keys for `prices`. A part's name says which of a model's prices it is, and its metric gives the unit.
- {models: [meta.llama-3.3-70b-instruct*], parts: [B108080]}
- {models: [meta.llama-4-scout-*], parts: [B111035]}
- {models: [meta.llama-4-maverick-*], parts: [B111036]}
- {models: [cohere.command-a-*], parts: [B108077]}
- {models: [cohere.embed-*], parts: [B108079]}
- {models: [cohere.rerank-v4.0-pro], parts: [B112423]}
- {models: [cohere.rerank-v4.0-fast], parts: [B112424]}
- {models: [openai.gpt-oss-120b], parts: [B112004, B112005]}
- {models: [openai.gpt-oss-20b], parts: [B112006, B112007]}
- models: [xai.grok-4.3, xai.grok-4.20*]
  parts: [B112080, B112081, B112082, B112083, B112084, B112085]
  hosted_tools: [B112609, B112610, B112611]
- models: [xai.grok-4.6, xai.grok-4.7]
  parts: [B112086, B112087, B112589, B112590, B112591, B112592]
  hosted_tools: [B112609, B112610, B112611]
  priority_factor: 2
- {models: [google.gemini-2.5-pro], parts: [B111847, B111848, B111849, B111850]}
- {models: [google.gemini-2.5-flash], parts: [B111851, B111852, B111853]}
- {models: [google.gemini-2.5-flash-lite], parts: [B111854, B111855, B111856]}
- {models: [xai.grok-tts], parts: [B112608]}
