// How each client calls a model. A name goes in only through a quoting function, since it may be any text.

const json = (value) => JSON.stringify(value, null, 1).replace(/,\n */g, ", ").replace(/\n */g, ""); // on one line
const shell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

const CALLS = {
  chat: {
    path: "/chat/completions",
    method: "chat.completions",
    field: ["messages", [{ role: "user", content: "Hello" }]],
    result: "choices[0].message.content",
  },
  embedding: { path: "/embeddings", method: "embeddings", field: ["input", "Hello"], result: "data[0].embedding" },
  rerank: { path: "/rerank", field: ["documents", ["Lyon", "Paris"]], extra: { query: "The capital of France" } },
  speech: { path: "/audio/speech", field: ["input", "Hello"], extra: { voice: "alloy" }, saved: "hello.mp3" },
};

/** By the client's name. With keys set, the snippets read one from the environment. */
export function snippets(model, base, needsKey) {
  const { path, method, field, result, extra, saved } = CALLS[model.metadata.kind];
  const [name, value] = field;
  const key = (variable) => (needsKey ? variable : '"none"');
  const members = Object.entries({ model: model.id, ...extra, [name]: value }).map((pair) => pair.map(json).join(": "));
  const body = `{\n    ${members.join(",\n    ")}\n  }`;
  const curl = [
    `curl ${shell(base + path)}`,
    needsKey && '-H "Authorization: Bearer $OPENAI_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${shell(body)}`,
    saved && `-o ${saved}`,
  ];
  const all = { curl: curl.filter(Boolean).join(" \\\n  ") };
  if (!method) return all;

  all.Python = `${needsKey ? "import os\n" : ""}from openai import OpenAI

client = OpenAI(
    base_url=${json(base)},
    api_key=${key('os.environ["OPENAI_API_KEY"]')},
)
reply = client.${method}.create(
    model=${json(model.id)},
    ${name}=${json(value)},
)
print(reply.${result})`;

  all.Node = `import OpenAI from "openai";

const client = new OpenAI({
  baseURL: ${json(base)},
  apiKey: ${key("process.env.OPENAI_API_KEY")},
});
const reply = await client.${method}.create({
  model: ${json(model.id)},
  ${name}: ${json(value)},
});
console.log(reply.${result});`;
  if (model.metadata.kind !== "chat") return all;

  all["Claude Code"] = `export ANTHROPIC_BASE_URL=${shell(base)}
export ANTHROPIC_AUTH_TOKEN=${key('"$OPENAI_API_KEY"')}
export ANTHROPIC_MODEL=${shell(model.id)}
export ANTHROPIC_DEFAULT_HAIKU_MODEL="$ANTHROPIC_MODEL"
claude`;

  all.Codex = `# ~/.codex/config.toml
model = ${json(model.id)}
model_provider = "oci"${model.metadata.context ? `\nmodel_context_window = ${model.metadata.context}` : ""}

[model_providers.oci]
name = "oci-proxy"
base_url = ${json(base)}${needsKey ? '\nenv_key = "OPENAI_API_KEY"' : ""}`;
  return all;
}
