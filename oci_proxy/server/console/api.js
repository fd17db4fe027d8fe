// Calls to the proxy. Every address is relative, so the console works under any path.

const STORED_KEY = `oci-proxy key ${location.pathname}`;

export const key = {
  get: () => sessionStorage.getItem(STORED_KEY),
  set: (value) => sessionStorage.setItem(STORED_KEY, value),
  forget: () => sessionStorage.removeItem(STORED_KEY),
};

export async function call(path, options = {}) {
  // A key may be any text, but a header holds only bytes, so the key is sent as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key.get()));
  const headers = { "X-Title": "console", ...(key.get() && { Authorization: `Bearer ${bytes}` }) };
  let response;
  try {
    response = await fetch(path, { ...options, headers: { ...headers, ...options.headers } });
  } catch {
    throw new Error("The proxy does not answer.");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `The proxy answered ${response.status}.`), { code: error?.code });
}

export const get = async (path) => (await call(path, { signal: AbortSignal.timeout(40_000) })).json();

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
      if (frame.error) throw new Error(frame.error.message);
      yield frame;
    }
  }
}
