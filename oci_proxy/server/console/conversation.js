// The playground's conversation: what is kept of it, and what is sent.
// A turn is {id, role, content}. A reply also has `model`, `reasoning`, `calls`, `ending` and what the proxy revealed.
// A call holds its own `result`, so that no edit can part the two.

const STORED = `oci-proxy conversation ${location.pathname}`;
const UNFINISHED = ["failed", "stopped", "interrupted"];

export const isUnfinished = (turn) => UNFINISHED.includes(turn.ending);
export const isEmpty = (turn) => !turn.content && !turn.calls?.length;
export const newTurn = (role, rest) => ({ id: crypto.getRandomValues(new Uint32Array(2)).join("-"), role, content: "", ...rest });

/** A message to which a failure was the only answer. It is offered for sending again, so it must not count twice. */
export const isWithdrawn = (turn, next) => turn.role === "user" && next?.ending === "failed" && isEmpty(next);

export function toMessages(turns) {
  return turns.flatMap((turn, at) => {
    if (turn.role === "user") return isWithdrawn(turn, turns[at + 1]) ? [] : [{ role: "user", content: turn.content }];
    const calls = turn.calls.filter((call) => call.result !== undefined);
    if (isUnfinished(turn) || !(turn.content || calls.length)) return [];
    const tool_calls = calls.map(({ id, name, arguments: given }) => ({ id, type: "function", function: { name, arguments: given } }));
    const results = calls.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result }));
    return [{ role: "assistant", content: turn.content, ...(calls.length && { tool_calls }) }, ...results];
  });
}

export function restore() {
  const { turns = [], fields = {} } = JSON.parse(sessionStorage.getItem(STORED)) ?? {};
  for (const turn of turns) if (turn.role === "assistant") turn.ending ??= "interrupted";
  return { turns, fields };
}

/** Returns whether it fitted. The bodies sent to OCI are the bulk of it, so they are given up first. */
export function keep(turns, fields) {
  for (const kept of [turns, turns.map((turn) => ({ ...turn, oci: turn.oci && { ...turn.oci, sent: null } }))]) {
    try {
      sessionStorage.setItem(STORED, JSON.stringify({ turns: kept, fields }));
      return true;
    } catch {
      continue; // The tab's storage is full.
    }
  }
  return false;
}

export const forget = () => sessionStorage.removeItem(STORED);
