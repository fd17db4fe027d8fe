// Signing in with an admin key or through single sign-on, and signing out.

import { call, get, key, withoutId } from "./api.js";
import { $, reload } from "./dom.js";

// Single sign-on reports a failure in the address, where it must not outlive this load.
let ssoProblem = new URLSearchParams(location.hash.slice(1)).get("sign_in_error");
if (ssoProblem) history.replaceState(null, "", location.pathname);
let wasSignedIn = false;

/** A viewer who is replacing their own key is refused for a moment, and must not lose the new secret to that. */
export function isRefusal(error) {
  if ($("dialog").ariaBusy === "true" || $("dialog .secret")) return false;
  return (error.status === 401 && error.key === key.get()) || error.code === "admin_required";
}

export async function identify() {
  const [about, me] = await Promise.all([get("console/about"), get("me")]);
  if (me.kind === "key" && !me.admin) throw Object.assign(new Error(), { code: "admin_required" });
  wasSignedIn = true;
  return { ...about, ...me };
}

export async function askToSignIn(error, show) {
  const problem = error.code === "admin_required" ? "That key is not an admin key." : withoutId(error);
  const ended = wasSignedIn ? "Your session has ended. Sign in again." : "";
  $("#sign-in-problem").textContent = key.get() ? problem : ssoProblem ? `Single sign-on failed: ${ssoProblem}` : ended;
  key.forget();
  ssoProblem = null;
  const { sso } = await get("auth/config").catch(() => ({}));
  $("#sso").hidden = !sso;
  $("#use-key").classList.toggle("primary", !sso);
  show();
  $(sso ? "#sso a" : "#sign-in input").focus();
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  key.set($("#sign-in input").value.trim());
  event.target.reset();
  if (wasSignedIn) location.reload(); // The pages still hold what the last viewer saw.
  else reload();
};

$("#sign-out").onclick = async () => {
  try {
    if (!key.get()) await call("auth/logout", { method: "POST" });
  } catch (error) {
    if (error.status !== 401) return void ($("#trouble").textContent = `You are still signed in. ${withoutId(error)}`);
  }
  key.forget();
  dispatchEvent(new Event("signout"));
  location.reload();
};
