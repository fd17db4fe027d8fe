// Calls to the proxy. Every address is relative, so the console works under any path.

const STORED_KEY = `oci-proxy key ${location.pathname}`;
const TIMEOUT_SECONDS = 40;
export const SILENT = "The proxy does not answer.";

export const key = {
  get: () => sessionStorage.getItem(STORED_KEY),
  set: (value) => sessionStorage.setItem(STORED_KEY, value),
  forget: () => sessionStorage.removeItem(STORED_KEY),
};

/** Returns the response, or throws an error that has the `status`, `code` and `key` if there was an answer. */
export async function call(path, { json, ...options } = {}) {
  // A key may be any text, but a header holds only bytes, so the key is sent as UTF-8.
  const used = key.get();
  const bytes = String.fromCharCode(...new TextEncoder().encode(used));
  const headers = {
    "X-Title": "console",
    "X-OCI-Proxy-Console": "1", // The cookie of single sign-on counts only beside this header.
    ...(key.get() && { Authorization: `Bearer ${bytes}` }),
    ...(json && { "Content-Type": "application/json" }),
  };
  let response;
  try {
    response = await fetch(path, { ...options, headers, body: json && JSON.stringify(json) });
  } catch {
    throw new Error(SILENT);
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(error?.message ?? `The proxy answered ${status}.`), { status, code: error?.code, key: used });
}

export async function send(method, path, json) {
  const response = await call(path, { method, json, signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000) });
  return response.json().catch(() => Promise.reject(new Error(SILENT)));
}

export const get = (path) => send("GET", path);

export const withoutId = (error) => error.message.replace(/ Request id: \w+$/, "");

export const listModels = async (about) => (await get(`.${about.prefix}/models`)).data;

/** The JSON of each data line of a stream. It throws if the stream fails or is cut short. */
export async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection closed before the reply ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const frame = JSON.parse(line.slice(6));
      if (frame.error) throw Object.assign(new Error(frame.error.message), { code: frame.error.code });
      yield frame;
    }
  }
}
