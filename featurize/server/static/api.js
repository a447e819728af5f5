// Talking to the server. The token moves from the address into storage that only this origin can read.

const address = new URL(location.href);
if (address.searchParams.has("token")) {
  localStorage.setItem("token", address.searchParams.get("token"));
  address.searchParams.delete("token");
  history.replaceState(history.state, "", address);
}

export class ApiError extends Error {
  // `status` is 0 where the server did not answer.
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return new URLSearchParams(given).toString();
}

// For an image or a video, which cannot send a header.
export function mediaAddress(path, values) {
  return `/api/${path}?${queryString({ ...values, token: localStorage.getItem("token") })}`;
}

export async function request(path, values = {}, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  let response;
  try {
    response = await fetch(`/api/${path}?${queryString(values)}`, { headers, ...options });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError("The server does not answer. Start featurize serve again, and open the address that it prints.", 0);
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: "The server has failed. Its terminal says why." }));
  throw new ApiError(body.error, response.status);
}

export async function get(path, values, signal) {
  return (await request(path, values, { signal })).json();
}

export async function post(path, body) {
  return (await request(path, {}, { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) })).json();
}
