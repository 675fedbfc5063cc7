// Keeps the page up to date in place, so that focus, scrolling and open messages stay as they are.
"use strict";

(() => {
  const PAUSE_MILLISECONDS = 1000;
  // The report's scripts fill these.
  const FILLED = ".chart, #trial, #ranges, #count, #problem";
  let version = "";
  let isPressed = false;

  // A part of the page is known by the first id in it, and a failure by its message.
  function keyOf(node) {
    if (!(node instanceof Element)) return node.nodeName;
    const message = node.matches("details, .failure") ? node.querySelector("code").textContent : "";
    return [node.nodeName, node.id || node.querySelector("[id]")?.id, node.dataset.status, message].join(" ");
  }

  // Make `shown` like `fresh`, and keep each node that both have.
  function update(shown, fresh) {
    if (!(shown instanceof Element)) {
      if (shown.data !== fresh.data) shown.data = fresh.data;
      return shown;
    }
    if (shown.matches(FILLED) || shown.isEqualNode(fresh)) return shown;
    if (shown.matches("#board tbody")) return fresh;
    for (const { name, value } of fresh.attributes) if (name !== "checked") shown.setAttribute(name, value);
    const unused = new Map();
    for (const child of shown.childNodes) {
      const key = keyOf(child);
      unused.set(key, [...(unused.get(key) ?? []), child]);
    }
    const wanted = [...fresh.childNodes].map((child) => {
      const match = unused.get(keyOf(child))?.shift();
      return match ? update(match, child) : child;
    });
    for (const child of [...shown.childNodes]) if (!wanted.includes(child)) child.remove();
    // To move an element would take its focus, so it is the text between them that moves.
    let next = shown.firstChild;
    for (const child of wanted) {
      if (child instanceof Element && child.parentNode === shown) while (next && !(next instanceof Element)) next = next.nextSibling;
      if (child === next) next = next.nextSibling;
      else shown.insertBefore(child, next);
    }
    return shown;
  }

  function show(html) {
    const fresh = new DOMParser().parseFromString(html, "text/html");
    const view = board?.view();
    document.title = fresh.title;
    update(document.body, fresh.body);
    board = showReport(view);
  }

  async function refresh() {
    const answer = await fetch("update", { headers: { "If-None-Match": version } });
    if (answer.status === 304) return;
    if (!answer.ok) throw new Error(answer.statusText);
    const html = await answer.text();
    if (isPressed) return; // A click or a drag is under way.
    show(html);
    version = answer.headers.get("ETag");
  }

  async function poll() {
    let problem = "";
    if (getSelection().type === "Range" && !document.activeElement.matches("input")) {
      problem = "Paused while text is selected.";
    } else if (!document.hidden) {
      await refresh().catch((error) => {
        problem = `Not up to date: is ray-trackers watch still running? (${error.message})`;
      });
    }
    document.getElementById("connection").textContent = problem;
    setTimeout(poll, PAUSE_MILLISECONDS);
  }

  for (const event of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
    addEventListener(event, ({ buttons }) => (isPressed = buttons === 1), true);
  }
  setTimeout(poll, PAUSE_MILLISECONDS);
})();
