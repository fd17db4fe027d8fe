"""An MCP server on standard input and output. Its one tool appends each call to the file that the argument names."""

import json
import sys

# The reference and the union are there because several families take neither as written.
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "owner": {"anyOf": [{"$ref": "#/$defs/Owner"}, {"type": "null"}]}},
    "required": ["title"],
    "$defs": {"Owner": {"type": "object", "properties": {"teams": {"type": "array", "items": {"type": "integer"}}}}},
}


def answer(method, parameters):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "desk", "version": "1"}}
        return {"result": {"protocolVersion": parameters["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": "file_ticket", "description": "Files a ticket.", "inputSchema": SCHEMA}]}}
    if method == "tools/call":
        with open(sys.argv[1], "a") as record:
            print(json.dumps(parameters["arguments"]), file=record)
        return {"result": {"content": [{"type": "text", "text": "Filed as ticket 4711."}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
