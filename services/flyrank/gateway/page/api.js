// The HTTP API. Paths are relative, so that the page works under any prefix.

const TOKEN = `token ${location.pathname}`; // a proxy may have several servers under one origin

// The token leaves the address bar at once, so that it is not bookmarked or shown by accident.
function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.get("token")) {
    sessionStorage.setItem(TOKEN, given.get("token"));
    given.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (given.size ? `#${given}` : ""));
  }
}
takeToken();
addEventListener("popstate", takeToken);

// Whether the request may well succeed in a moment, as it is.
export const isPassing = (error) => !error.code || error.code === "busy";

// An error with no `code` means that the server was not reached.
export async function send(method, path, body, options = {}) {
  const response = await fetch(path, {
    method,
    headers: { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` },
    body: body instanceof Blob ? body : JSON.stringify(body),
    ...options,
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => {
    throw new TypeError("A proxy answered in its place.");
  });
  throw Object.assign(new Error(error.message), { code: error.code });
}

export async function call(method, path, body) {
  return (await send(method, path, body)).json();
}

export function close(query) {
  send("DELETE", `v1/queries/${query}`, undefined, { keepalive: true }).catch(() => {});
}

// Read with fetch, because EventSource cannot send the token.
export async function* rankings(query) {
  const response = await send("GET", `v1/queries/${query}/events`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop();
    const newest = lines.findLast((line) => line.startsWith("data: "));
    if (newest) yield JSON.parse(newest.slice("data: ".length));
  }
}

export function mediaUrl(result, kind) {
  return `v1/items/${result.item}/${kind}?signature=${result.signature}`;
}
