// Calls to the coordinator. A session is its cookie together with the key that is kept here.

export const KEY = "muster-key";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(route, body = {}) {
  const response = await fetch(`/api/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Muster-Key": localStorage[KEY] ?? "" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(35000),
  }).catch(() => {
    throw new ApiError(0, "the coordinator does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(response.status, answer?.message ?? `the answer was ${response.status}`);
}

export async function signIn(code) {
  localStorage[KEY] = (await call("sign-in", { code })).key;
}

export async function signOut() {
  await call("sign-out");
  localStorage.removeItem(KEY);
}

// Only for what to show: the coordinator decides.
export function owns(caller, job) {
  return caller.role === "admin" || (caller.role === "user" && caller.name === job.owner);
}
