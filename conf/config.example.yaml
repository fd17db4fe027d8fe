# yaml-language-server: $schema=config.schema.json
#
# Keep this as oci-proxy.yaml or conf/config.yaml, edit it, then run `oci-proxy check --live`.
# Every setting is optional; docs/configuration.md lists them all.

host: 127.0.0.1                   # any other address needs api_keys
port: 8080
prefixes: [/v1, /api/v1]

# With no keys, any key is accepted, on loopback only. `oci-proxy keys new NAME` makes an entry.
api_keys:
  # - name: ci
  #   key_hash: sha256:0000000000000000000000000000000000000000000000000000000000000000
  #   models: [fast, cohere.*]
  #   requests_per_minute: 60
  #   budget: {period: monthly, tokens: 50000000}
  #   expires: 2030-01-31
  #   admin: false

cors_origins: []                  # such as [https://chat.example.com]
# tls_cert_file: tls/fullchain.pem
# tls_key_file: tls/key.pem

# The pool. Requests go round these in turn, and move on when one fails.
upstreams:
  - name: main
    auth: api_key                 # or session_token, instance_principal, resource_principal, workload_identity, genai_key
    config_file: ~/.oci/config
    profile: DEFAULT
    # region: us-chicago-1        # default: the profile's
    # compartment_id: ocid1.compartment.oc1..example      # default: the profile's, else its tenancy
  # - name: frankfurt
  #   auth: instance_principal
  #   region: eu-frankfurt-1
  #   compartment_id: ocid1.compartment.oc1..example
  #   priority: 1                 # used only when those of priority 0 fail

# Each upstream's models are served under OCI's names. Definitions add names and rules of your own.
discovery: true
models:
  # - name: fast
  #   model_id: xai.grok-4.3
  #   aliases: [gpt-4o-mini]
  #   fallbacks: [meta.llama-3.3-70b-instruct]
  #   defaults: {temperature: 0.2}
  # - name: tuned
  #   model_id: meta.llama-3.3-70b-instruct               # with an endpoint, this only chooses the family
  #   endpoint_id: ocid1.generativeaiendpoint.oc1.us-chicago-1.example
  #   upstreams: [main]
  # - models.d/                   # a file or folder of more definitions

# For a million tokens, in your currency. None are built in; these figures are made up.
# prices:
#   fast: {input: 1.0, output: 2.0}

transport: thread                 # asyncio suits many hundreds of streams
workers: 1
enable_streaming: true            # false asks OCI for whole replies, and streams them to clients in pieces

log_level: info
log_responses: false              # replies and OCI's error texts can quote prompts
expose_internal_errors: false

# Usage, budgets and stored responses. Several machines share a redis:// URL.
# state: state.db

limits:
  silence_timeout: 300            # seconds that OCI may send nothing
  drain_timeout: 120              # seconds that open requests get on a stop
