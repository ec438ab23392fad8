// Keeps the page current by fetching it again. The server does all the rendering.
"use strict";

const period = Number(document.body.dataset.refresh);
const fetchTimeout = 10000;

// Changes only what differs, so that scroll position, focus, a selection and a
// click in progress all survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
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
  const have = [...old.childNodes];
  const want = [...fresh.childNodes];
  want.forEach((child, i) => (i < have.length ? patch(have[i], child) : old.append(child)));
  have.slice(want.length).forEach((child) => child.remove());
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(fetchTimeout) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !fresh.getElementById("main")) throw new Error("not the status page");
  document.title = fresh.title;
  for (const part of document.querySelectorAll("[data-live]")) patch(part, fresh.getElementById(part.id));
}

// Resolves after the period, or as soon as a hidden tab becomes visible again.
function nextRefresh() {
  return new Promise((resolve) => {
    const wake = () => document.hidden || resolve();
    document.onvisibilitychange = wake;
    setTimeout(wake, period);
  });
}

(async () => {
  for (;;) {
    await nextRefresh();
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
})();
