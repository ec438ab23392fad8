// Keeps the page current by fetching it again. The server does all the rendering.
"use strict";

const period = Number(document.body.dataset.refresh);
const fetchTimeout = 10000;
const searchBox = document.querySelector("input[name=q]");

// The title without the time that a hidden tab adds to it.
let title = document.title;
// The warnings after the first start folded on a phone, and open on a wider screen.
let unfolded = matchMedia("(min-width: 801px)").matches;
document.getElementById("fold")?.toggleAttribute("open", unfolded);

// Changes only what differs, so that scroll position, focus, a selection and a
// click in progress all survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const have = new Map();
  for (const child of old.childNodes) {
    const key = keyOf(child);
    if (!have.has(key)) have.set(key, []);
    have.get(key).push(child);
  }
  const want = [...fresh.childNodes].map((child) => {
    const same = have.get(keyOf(child))?.shift();
    if (same) patch(same, child);
    return same ?? child;
  });
  for (const child of [...have.values()].flat()) child.remove();
  want.forEach((child, i) => child === old.childNodes[i] || old.insertBefore(child, old.childNodes[i] ?? null));
}

// An element is only ever patched into one with the same key, so a row stays with its node.
function keyOf(node) {
  return `${node.nodeName} ${node.id} ${node.dataset?.key} ${node.matches?.("a.name") && node.search}`;
}

function show(fresh) {
  const focused = document.activeElement;
  setTitle(fresh.title);
  unfolded = document.getElementById("fold")?.open ?? unfolded;
  fresh.getElementById("fold")?.toggleAttribute("open", unfolded);
  for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
  if (focused === document.activeElement) return;
  // Moving an element takes the focus from it. If it is gone, another link to the same place gets the focus.
  const target = focused.isConnected ? focused : [...document.links].find((link) => link.href === focused.href);
  target?.focus({ preventScroll: true });
}

// A hidden tab is not refreshed, so its title says which time it describes.
function setTitle(text) {
  const time = document.getElementById("clock").dataset.short;
  title = text;
  document.title = document.hidden && time ? `As of ${time} · ${title}` : title;
}

function markStale(why) {
  setTitle("Out of date · node-recycler");
  const reason = document.getElementById("why");
  if (reason.textContent !== why) reason.textContent = why; // a screen reader announces every change
  document.getElementById("stale").hidden = false;
}

// Returns null if the answer does not come, or is not the status page.
async function fetchPage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(fetchTimeout) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    return response.ok && fresh.getElementById("main") ? fresh : null;
  } catch {
    return null;
  }
}

async function refresh() {
  const query = location.search;
  const fresh = await fetchPage();
  if (query !== location.search) return; // the filter has changed meanwhile
  const hasPlan = (page) => page.getElementById("planned");
  if (!fresh) markStale("node-recycler does not answer.");
  else if (hasPlan(document) && !hasPlan(fresh)) markStale("node-recycler has restarted, and has no plan yet.");
  else show(fresh);
}

// After Back or Forward, a browser restores the page as it was left, with the text of the next search in the box.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  searchBox.value = new URLSearchParams(location.search).get("q") ?? "";
  refresh();
});

searchBox.addEventListener("input", (event) => {
  const url = new URL(location.href);
  if (event.target.value.trim() || !url.searchParams.has("q")) return;
  for (const name of ["q", "page", "warnings", "workloads", "history"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  refresh();
});

// Resolves after the period, or as soon as a hidden tab becomes visible again.
function nextRefresh() {
  return new Promise((resolve) => {
    const wake = () => (document.hidden ? setTitle(title) : resolve());
    document.onvisibilitychange = wake;
    setTimeout(wake, period);
  });
}

(async () => {
  for (;;) {
    await nextRefresh();
    await refresh();
  }
})();
