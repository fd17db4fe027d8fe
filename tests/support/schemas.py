"""Random JSON Schemas, and one way to offer a schema through each client API."""

import json

from tests.support.chat import calls, content, user
from tests.support.proxy import COHERE, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA

COHERE_V2 = {"name": "command-v2", "model_id": COHERE, "api_format": "cohere_v2"}
FAMILIES = [LLAMA, GROK, GEMINI, GPT_OSS, GPT_5, COHERE, "command-v2"]
APIS = ["chat", "responses", "messages"]


class SchemaMaker:
    """Makes schemas in which every name, value and rule is a unique fact, so that a lost one shows."""

    def __init__(self, random):
        self.random, self.facts, self.definitions = random, [], {}

    def word(self):
        self.facts.append(f"w{len(self.facts)}x")
        return self.facts[-1]

    def number(self):
        self.facts.append(str(700_000 + len(self.facts)))
        return int(self.facts[-1])

    def root(self):
        shape = self.random.choice(["object", "object", "oneOf", "anyOf", "allOf", "$ref"])
        if shape == "object":
            schema = self.object(3)
        elif shape == "$ref":
            schema = self.define(self.object(2))
        else:
            schema = {"type": "object", shape: [self.object(2), self.define(self.object(2))]}
        return schema | ({"$defs": self.definitions} if self.definitions else {})

    def define(self, schema):
        name = f"D{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def object(self, depth):
        properties = {self.word(): self.any(depth - 1) for _ in range(self.random.randint(1, 3))}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def any(self, depth):
        schema = self.random.choice(self.leaves() + self.nests(depth) * (depth > 0))()
        for key in ("description", "title", "x-note", "enumDescriptions"):
            if self.random.random() < 0.15:
                schema[key] = self.word()
        return schema

    def leaves(self):
        return [
            lambda: {"type": "string", "format": self.word()},
            lambda: {"type": "string", "pattern": self.word(), "maxLength": self.number()},
            lambda: {"type": "integer", "enum": [self.number(), self.number()]},
            lambda: {"enum": [self.word(), self.word()]},
            lambda: {"enum": [self.number() + 0.5, self.word(), None]},
            lambda: {"enum": [self.word(), ""]},
            lambda: {"const": self.random.choice([self.number, self.word, lambda: {self.word(): [1]}])()},
            lambda: {"const": True},
            lambda: {"type": "string", "required": [self.word()]},
            lambda: {"type": "number", "exclusiveMinimum": self.number()},
            lambda: {"type": ["integer", "null"], "minimum": self.number()},
            lambda: {"type": ["boolean", "array"]},
            lambda: {"type": "null"},
            lambda: {"type": "array"},
            lambda: {"type": "object", "additionalProperties": {"type": "string", "format": self.word()}},
            lambda: {"type": "integer", "not": {"const": self.number()}},
            dict,
        ]

    def nests(self, depth):
        return [
            lambda: self.object(depth),
            lambda: self.object(depth) | {"additionalProperties": False},
            lambda: {"type": "array", "items": self.any(depth - 1), "uniqueItems": True},
            lambda: {"type": "array", "prefixItems": [self.any(depth - 1), self.any(depth - 1)]},
            lambda: {"anyOf": [self.any(depth - 1), {"type": "null"}]},
            lambda: {"anyOf": [self.any(depth - 1), self.any(depth - 1)]},
            lambda: {"oneOf": [self.object(depth), self.object(depth)]},
            lambda: {"type": "object", "anyOf": [self.object(depth), self.object(depth)]},
            lambda: {"allOf": [self.object(depth), self.define(self.object(depth))]},
            lambda: self.define(self.any(depth - 1)),
        ]


async def call_tool(proxy, api, model, tools, stream=False):
    """Offer the tools, given as names with schemas, and return the arguments of the first call."""
    if api == "chat":
        offered = [{"type": "function", "function": {"name": name, "parameters": one}} for name, one in tools.items()]
        return json.loads(calls(await proxy.chat(model=model, tools=offered, stream=stream))[0][1])
    if api == "responses":
        offered = [{"type": "function", "name": name, "parameters": one} for name, one in tools.items()]
        reply = await _post(proxy, api, model, stream, tools=offered)
        if stream:
            return json.loads(_deltas(reply, "response.function_call_arguments.delta"))
        return json.loads(next(item for item in reply.json["output"] if item["type"] == "function_call")["arguments"])
    offered = [{"name": name, "input_schema": one} for name, one in tools.items()]
    reply = await _post(proxy, api, model, stream, tools=offered)
    if stream:
        return json.loads(_block_deltas(reply, "partial_json"))
    return next(block for block in reply.json["content"] if block["type"] == "tool_use")["input"]


async def answer_in(proxy, api, model, schema, stream=False):
    """Ask for an answer that fits the schema, and return it parsed."""
    wanted = {"type": "json_schema", "name": "answer", "schema": schema}
    if api == "chat":
        wanted = {"type": "json_schema", "json_schema": wanted}
        return json.loads(content(await proxy.chat(model=model, response_format=wanted, stream=stream)))
    if api == "responses":
        reply = await _post(proxy, api, model, stream, text={"format": wanted})
        text = (
            _deltas(reply, "response.output_text.delta") if stream else reply.json["output"][-1]["content"][0]["text"]
        )
        return json.loads(text)
    reply = await _post(proxy, api, model, stream, output_config={"format": wanted})
    return json.loads(_block_deltas(reply, "text") if stream else reply.json["content"][-1]["text"])


async def _post(proxy, api, model, stream, **fields):
    said = (
        {"input": "Hello", "store": False} if api == "responses" else {"messages": [user("Hello")], "max_tokens": 4000}
    )
    reply = await proxy.post(f"/v1/{api}", {"model": model, "stream": stream} | said | fields)
    assert reply.status == 200, reply.body
    return reply


def _deltas(reply, kind):
    return "".join(event["delta"] for event in reply.data if event != "[DONE]" and event["type"] == kind)


def _block_deltas(reply, key):
    return "".join(event["delta"].get(key, "") for event in reply.data if event["type"] == "content_block_delta")


def property_names(schema):
    """The names of the properties at every depth, in definitions too if something refers to them."""
    pending, names, followed = [schema], set(), set()
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            names |= node.get("properties", {}).keys()
            pending += node.get("properties", {}).values()
            pending += [node.get(key) for key in ("items", "prefixItems", "anyOf", "oneOf", "allOf")]
            pending.append(node.get("additionalProperties"))
            if node.get("$ref", "").startswith(("#/$defs/", "#/definitions/")) and node["$ref"] not in followed:
                followed.add(node["$ref"])
                _, holder, name = node["$ref"].split("/")[:3]
                pending.append(schema.get(holder, {}).get(name))
    return names
