# What each model family accepts. The fields are those of `Profile` in settings/models.py.
# Every row whose pattern matches a model's id applies, later rows over earlier ones, so that a model released
# tomorrow gets its vendor's row. A row with a `family` is shown in the docs, through its `example` id.
families:
  # Oracle says that these run in OCI. Grok runs at xAI and Gemini at Google, and any other model may run anywhere.
  - {match: ["meta.*", "cohere.*", "openai.gpt-oss*"], external: false}

  # Any other model is taken to be an imported one, which may think in tags and has a strict chat template.
  - match: ["meta.*", "xai.*", "google.gemini*", "openai.*", "cohere.*"]
    system_anywhere: true
    think_tags: false
  - {match: ["meta.*"], refused_media: [image/svg+xml]}
  - match: ["xai.*", "google.*", "openai.*", "cohere.*"]
    refused_media: [
      image/svg+xml, image/bmp, image/tiff, image/x-icon, image/vnd.*, application/vnd.*, application/msword,
      application/zip,
    ]

  - match: ["meta.*"]
    max_output: 4000 # On demand OCI accepts 4096, but Oracle documents 4,000.
    max_choices: 5
    media: [image]
    media_links: false
    schema_with_tools: false # Its call ids suggest vLLM, where a schema silently prevents tool calls.
    refused: [reasoning_effort, verbosity]
  - {match: ["meta.llama-3*"], family: Llama 3, example: meta.llama-3.3-70b-instruct, context: 128000, media: []}
  - match: ["meta.llama-3.2-*vision*"]
    family: Llama 3.2 Vision
    example: meta.llama-3.2-90b-vision-instruct
    media: [image]
    max_images: 1
  - {match: ["meta.llama-4-scout*"], family: Llama 4 Scout, example: meta.llama-4-scout-17b-16e-instruct, context: 192000}
  - match: ["meta.llama-4-maverick*"]
    family: Llama 4 Maverick
    example: meta.llama-4-maverick-17b-128e-instruct-fp8
    context: 512000

  - match: ["xai.*"]
    named_roles: [user]
    max_output: 131072
    default_output: 32000
    media: [image]
    reasoning: true
    efforts: [low, medium, high]
    refused: [presence_penalty, frequency_penalty, stop, verbosity]
  - match: ["xai.grok-4", "xai.grok-4-*", "xai.grok-code*", "xai.grok-4.20*"]
    refused: [presence_penalty, frequency_penalty, stop, verbosity, reasoning_effort]
  - {match: ["xai.grok-4.20*"], family: Grok 4.20, example: xai.grok-4.20-reasoning, context: 1000000}
  - {match: ["xai.grok-4.3*"], family: Grok 4.3, example: xai.grok-4.3, context: 1000000}
  - {match: ["xai.grok-4.6*", "xai.grok-4.7*"], family: Grok 4.6 and 4.7, example: xai.grok-4.7, context: 500000}
  - {match: ["xai.*non-reasoning*"], reasoning: false}

  - match: ["google.*"]
    family: Gemini
    example: google.gemini-2.5-flash
    context: 1000000
    max_output: 65536
    default_output: 32000 # Thinking counts against the output limit.
    reasoning: true
    efforts: [minimal, low, medium, high]
    grounding: true
    refused: [verbosity]
    repairs: [pair_calls, fill_call_text, need_user_turn, prompt_calls]
    schema_with_tools: false
    tool_name_start: A-Za-z_
    simplify_schemas: true
    typed_schemas: true
    schema_keywords: [
      type, format, title, description, nullable, default, example, items, minItems, maxItems, enum, properties,
      propertyOrdering, required, minProperties, maxProperties, minimum, maximum, minLength, maxLength, pattern, anyOf,
    ]
    schema_drops: [format, title, pattern, minLength, maxLength] # Google takes these, but clients of OCI remove them.
  - {match: ["google.*flash-lite*"], reasoning: false}

  - {match: ["openai.*"], limit_field: maxCompletionTokens, max_choices: 5, default_output: 16000, media: [image], refused: [top_k]}
  - {match: ["openai.*"], call_id_length: 40}
  - {match: ["openai.gpt-5*", "openai.o[1-9]*"], reasoning: true, default_output: 32000}
  - {match: ["openai.gpt-5*"], family: GPT-5.x, example: openai.gpt-5.4, context: 400000, max_output: 128000}
  - match: ["openai.gpt-5", "openai.gpt-5-*", "openai.o[1-9]*"]
    family: GPT-5 and o-series
    example: openai.gpt-5
    refused: [top_k, temperature, top_p]
  - match: ["openai.gpt-oss*"]
    family: gpt-oss
    example: openai.gpt-oss-120b
    limit_field: maxTokens
    call_id_length: 64
    context: 128000
    default_output: 32000
    reasoning: true
    efforts: [low, medium, high]
    media: [] # It accepts images, but does not see them.
    refused: [verbosity]

  - match: ["cohere.*"]
    api_format: cohere_v2
    max_output: 4000
    media: [image]
    ranges: {temperature: [0, 1], top_k: [0, 500], frequency_penalty: [0, 1], presence_penalty: [0, 1]}
    repairs: [need_user_turn]
    named_roles: []
    schema_with_tools: false
    tool_name_characters: A-Za-z0-9_
    tool_name_start: A-Za-z_
  - match: ["cohere.command-r*"]
    family: Command R
    example: cohere.command-r-08-2024
    api_format: cohere
    context: 128000
    media: []
  - match: ["cohere.command-a-03-2025*", "cohere.command-a"]
    family: Command A
    example: cohere.command-a-03-2025
    api_format: cohere
    forced_call_format: cohere_v2
    context: 256000
    media: []
    refused: [reasoning_effort]
  - match: ["cohere.command-latest", "cohere.command-plus-latest"] # Oracle moves these names to newer models.
    api_format: cohere
    fallback_format: cohere_v2
    forced_call_format: cohere_v2
    media: []
    refused: [reasoning_effort]
  - match: ["cohere.command-a-vision*"]
    family: Command A Vision
    example: cohere.command-a-vision
    context: 128000
    tools: false
    refused: [reasoning_effort]
  - match: ["cohere.command-a-reasoning*"]
    family: Command A Reasoning
    example: cohere.command-a-reasoning
    context: 256000
    default_output: 32000 # It runs on dedicated endpoints, which have no cap of 4,000.
    reasoning: true
    media: []

  # OpenAI's and Cohere's own APIs need an object at the top of an output schema.
  - {match: ["openai.*", "cohere.*"], object_output: true}
  - {match: ["openai.gpt-oss*"], object_output: false}

  - {match: ["*mistral*", "*mixtral*", "*gemma*"], repairs: [alternate_roles]}

  - {match: ["*embed*"], kind: embedding, tools: false, reasoning: false, max_output: null, media: [image]}
  - {match: ["cohere.embed-*v3*"], family: Embed 3, example: cohere.embed-english-v3.0, context: 512, media: [], dimensions: [1024]}
  - {match: ["cohere.embed-*light*v3*"], dimensions: [384]}
  - {match: ["cohere.embed-*image-v3*"], media: [image]}
  - {match: ["cohere.embed-v4*"], family: Embed 4, example: cohere.embed-v4.0, context: 128000, dimensions: [256, 512, 1024, 1536]}
  - match: ["*rerank*"]
    family: Rerank
    example: cohere.rerank-v4.0-fast
    kind: rerank
    tools: false
    reasoning: false
    max_output: null
    media: []

  # Only OCI's own Responses endpoint runs these tools. It serves neither Llama nor Cohere.
  - {match: ["google.gemini*", "openai.gpt-oss*"], hosted_tools: [code_interpreter, file_search, mcp]}
  - {match: ["openai.gpt-oss*"], takes_output_text: false}
  - {match: ["xai.grok-[0-9]*"], hosted_tools: [web_search, x_search, code_interpreter, file_search, mcp]}
  - {match: ["xai.*multi-agent*"], family: Grok multi-agent, example: xai.grok-4.20-multi-agent, api_format: responses}

  - {match: ["*-tts*"], kind: speech, tools: false, reasoning: false, max_output: null, media: []}
  - match: ["xai.grok-tts*"]
    family: Grok speech
    example: xai.grok-tts
    kind: speech
    voices: {
      alloy: sal, ash: rex, ballad: leo, cedar: rex, coral: ara, echo: rex, fable: sal, marin: ara, nova: eve,
      onyx: leo, sage: ara, shimmer: eve, verse: sal,
    }

# Served when nothing is configured and no upstream can be listed. This is not an allow-list.
built_in:
  - meta.llama-3.3-70b-instruct
  - meta.llama-4-maverick-17b-128e-instruct-fp8
  - meta.llama-4-scout-17b-16e-instruct
  - openai.gpt-oss-120b
  - openai.gpt-oss-20b
  - xai.grok-4.7
  - xai.grok-4.6
  - xai.grok-4.3
  - xai.grok-4.20-reasoning
  - xai.grok-4.20-non-reasoning
  - google.gemini-2.5-flash
  - google.gemini-2.5-pro
  - google.gemini-2.5-flash-lite
  - cohere.command-a-03-2025
  - cohere.command-a-vision
  - cohere.embed-v4.0
  - cohere.rerank-v4.0-fast
  - xai.grok-tts
