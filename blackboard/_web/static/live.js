// Keeps a page up to date. It fetches the page again and edits only what differs, so that focus, selection,
// scroll positions and open panels stay as they are. Forms are never edited.
//
// Nor is an escalation's brief: a click must answer the verdict that was read. If the case moves on, its brief stays where it is,
// says so, and takes no answer.

const PAUSE_MS = 1000;
const SLOW_MS = 3000;
const main = document.getElementById("main");
let etag = "";
let keptStale = false;

function remove(node) {
  if (node instanceof Element && node.contains(document.activeElement)) {
    node.classList.add("gone");
    keptStale = true;
  } else {
    node.remove();
  }
}

function hold(brief, fresh) {
  if (brief.dataset.verdict === fresh.dataset.verdict) return;
  brief.classList.add("moved");
  for (const button of brief.querySelectorAll("button")) button.disabled = true;
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// Children are matched by ID, or else in order. None is ever moved, which would drop its focus.
function morph(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old instanceof HTMLFormElement) return;
  if (old.dataset.verdict) return hold(old, fresh);
  copyAttributes(old, fresh);
  const kind = (node) => (node.id ? `#${node.id}` : node.nodeName);
  const waiting = [...old.childNodes];
  const freshKinds = new Set([...fresh.childNodes].map(kind));
  for (const child of [...fresh.childNodes]) {
    while (waiting.length && !freshKinds.has(kind(waiting[0]))) remove(waiting.shift());
    const place = child.id ? waiting.findIndex((node) => node.id === child.id) : 0;
    if (waiting[place] && kind(waiting[place]) === kind(child)) {
      waiting.splice(0, place).forEach(remove);
      morph(waiting.shift(), child);
    } else {
      old.insertBefore(child, waiting[0] ?? null);
    }
  }
  waiting.forEach(remove);
}

// White space between elements would throw the matching in order off.
function tidy(root) {
  for (const parent of [root, ...root.querySelectorAll("div, section, article, aside, header, nav, table, tbody, svg")]) {
    for (const node of [...parent.childNodes]) {
      if (node instanceof Text && !node.data.trim()) node.remove();
    }
  }
  return root;
}

// An address such as /escalations means another case from one moment to the next, so the page names its own.
function pin() {
  if (main.dataset.address) history.replaceState(null, "", main.dataset.address + location.hash);
}

// Returns the state of the link and, if it is bad, why.
async function refresh() {
  const response = await fetch(location.href, { headers: etag ? { "If-None-Match": etag } : {} });
  if (response.status === 304) return ["Live"];
  if (response.status === 401) return ["Signed out", "Open the link that the console printed when it started."];
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const state = response.status === 503 ? "Out of reach" : "Stopped by an error";
  // Nothing of an erased case stays on the screen.
  if (response.status === 410 || (response.ok && "failed" in main.dataset)) {
    location.reload();
    return ["Live"];
  }
  if (!response.ok) return [state, fresh.querySelector("main [role=alert]")?.textContent ?? "See the console's log."];
  keptStale = false;
  for (const id of ["nav", "main"]) morph(tidy(document.getElementById(id)), tidy(fresh.getElementById(id)));
  pin();
  etag = keptStale ? "" : response.headers.get("ETag");
  if (document.title !== fresh.title) document.getElementById("news").textContent = document.title = fresh.title;
  return ["Live"];
}

function show(state, why) {
  const [link, outage] = ["link", "outage"].map((id) => document.getElementById(id));
  const warning = why && !("failed" in main.dataset) ? `${why} This page may be out of date.` : "";
  if (outage.textContent !== warning) outage.textContent = warning;
  outage.hidden = !warning;
  if (!link || link.textContent === state) return;
  link.textContent = state;
  link.className = `mode ${state === "Live" ? "is-pass" : "is-fail"}`;
}

pin();
show("failed" in main.dataset ? "Out of reach" : "Live");
for (let pause = PAUSE_MS; ; ) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  if (document.hidden) continue;
  const began = performance.now();
  const slow = setTimeout(() => show("Out of reach", "The board has not answered for some seconds."), SLOW_MS);
  const [state, why] = await refresh().catch(() => ["Disconnected", "The console does not answer. Is it running?"]);
  clearTimeout(slow);
  show(state, why);
  // A page that is slow to make is asked for less often.
  pause = why ? PAUSE_MS : Math.min(Math.max(PAUSE_MS, 5 * (performance.now() - began)), 10 * PAUSE_MS);
}
