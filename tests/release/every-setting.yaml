# Written against the release, with a value for each of its settings. It is only loaded, never served.
host: 127.0.0.2
port: 8081
prefixes: [/openai/v1]
allow_unauthenticated: true
allow_unlisted_models: true
cors_origins: ["https://chat.example.com"]
tls_cert_file: chain.txt
tls_key_file: key.txt
transport: asyncio
workers: 2
enable_streaming: false
stream_chunk_size: 32
keepalive_interval: 5
log_level: warning
log_format: console
log_responses: true
expose_internal_errors: true
state: redis://127.0.0.1:1/0
state_required: true
balancing: least_busy
discovery: false
discovery_interval: 600
discovery_wait: 1.5
metrics_port: 9091
metrics_host: 127.0.0.3
api_keys:
  - name: alice
    key: sk-release-alice
    admin: true
    expires: 2099-01-31T12:00:00Z
    models: ["meta.*"]
    requests_per_minute: 60
    tokens_per_minute: 200000
    max_concurrent: 4
    budget: {period: daily, tokens: 1000000, cost: 2.5}
  - key_hash: sha256:abababababababababababababababababababababababababababababababab
upstreams:
  - name: inline
    auth: api_key
    region: us-chicago-1
    compartment_id: ocid1.compartment.oc1..example
    tenancy: ocid1.tenancy.oc1..example
    user: ocid1.user.oc1..example
    fingerprint: ab:ab:ab:ab:ab:ab:ab:ab:ab:ab:ab:ab:ab:ab:ab:ab
    key_file: key.txt
    pass_phrase: open sesame
    endpoint: https://127.0.0.1:1
    control_endpoint: https://127.0.0.1:2
    auth_endpoint: https://127.0.0.1:3
    ca_file: chain.txt
    weight: 3
    priority: 1
  - {name: file, config_file: oci.txt, profile: TEAM, key_content: not a real key}
  - {name: bearer, auth: genai_key, genai_key: sk-release-upstream}
models:
  - name: llama
    model_id: meta.llama-3.3-70b-instruct
    kind: chat
    api_format: generic
    description: The everyday model
    aliases: [gpt-4o]
    upstreams: [inline]
    fallbacks: [dedicated]
    defaults: {temperature: 0.5}
    guardrails:
      harmful_content: block
      prompt_injection: block
      personal_data: mask
      personal_data_types: [EMAIL]
      language: de
    profile:
      kind: chat
      api_format: cohere
      forced_call_format: cohere_v2
      context: 128000
      max_output: 8000
      default_output: 2000
      clamp_output: false
      limit_field: maxCompletionTokens
      max_choices: 2
      refused: [seed]
      ranges: {temperature: [0, 1]}
      reasoning: true
      efforts: [low, high]
      tools: false
      schema_with_tools: false
      media: [image]
      max_images: 3
      media_links: false
      repairs: [answer_calls, pair_calls, fill_call_text, need_user_turn]
      tool_name_characters: a-z_
      tool_name_start: a-z
      tool_name_length: 32
      simplify_schemas: true
      schema_drops: [format]
      schema_depth: 5
      tool_call_tags: true
      dimensions: [256]
  - name: dedicated
    endpoint_id: ocid1.generativeaiendpoint.oc1..example
    enabled: false
    prompt_format:
      system: "<<SYS>>\n{instruction}\n<</SYS>>\n\n"
      user: "[INST] {system}{instruction} [/INST]"
      assistant: " {instruction} "
      trailing_assistant: " "
      default_system_message: Be brief.
      system_in_user: true
      add_system_tags_even_if_message_is_empty: true
      strip_whitespace: false
prices:
  "meta.*": {input: 0.72, output: 1.5, cached: 0.125}
limits:
  request_bytes: 1000001
  json_depth: 64
  json_values: 1000002
  schema_bytes: 100003
  reply_bytes: 1000004
  client_buffer_bytes: 100005
  in_flight: 100
  queue_size: 10
  queue_timeout: 0.5
  connect_timeout: 3
  silence_timeout: 30
  request_timeout: 900
  client_send_timeout: 31
  client_read_timeout: 32
  client_idle_timeout: 33
  usage_wait: 1
  drain_timeout: 34
retries: {attempts: 1, backoff: 0.5, max_wait: 2, budget: 0.1, eject_after: 3, eject_seconds: 20}
embeddings: {input_type: search_query, truncate: start}
responses: {store: false, retention_days: 30, max_bytes: 50000000}
history: {folder: history, split_by: model, max_bytes: 5000000, keep: 3}
tracing: {enabled: false, endpoint: "http://127.0.0.1:4318/v1/traces", capture_content: true}
