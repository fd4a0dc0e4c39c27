// Every page works without this file. It adds live updates, upload progress, copying and the theme switch.
"use strict";

const POLL_MS = 2000;
const root = document.documentElement;
const find = (selector) => document.querySelector(selector);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Before the first paint, so that the other theme never flashes.
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.theme = root.dataset.theme;
}

function copy(button) {
  const code = button.previousElementSibling;
  // Plain HTTP has no clipboard, and there the selection is left for Ctrl-C.
  getSelection().selectAllChildren(code);
  navigator.clipboard?.writeText(code.textContent).then(() => button.classList.add("good"), () => {});
}

// Changes only what differs, so that focus, selection and typed text stay, and bars glide.
// A node with another id is replaced: a focused button must never turn into a different one.
function morph(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) return shown.replaceWith(fresh);
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName === "FORM") return shown.replaceWith(fresh);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((node, index) => (before[index] ? morph(before[index], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function keepLive(button) {
  let paused = false;
  const say = (text, tone) => {
    if (button.firstChild.textContent !== text) button.firstChild.textContent = text;
    button.className = tone;
  };
  button.hidden = false;
  button.addEventListener("click", () => ((paused = !paused) ? say("Not updating", "plain") : say("Live", "good")));
  while (find("main[data-live]")) {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    if (paused || document.hidden) continue;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
      if (response.redirected) return location.assign(response.url); // the session has ended
      if (!response.ok) throw new Error(response.statusText);
      const fresh = parse(await response.text()).querySelector("main");
      if (paused) continue;
      morph(find("main"), fresh);
      say("Live", "good");
    } catch {
      say("No connection: this page is out of date", "bad");
    }
  }
  button.hidden = true;
}

function uploadWithProgress(form) {
  const [file, button, sending] = [form.elements.file, form.querySelector("button"), find("#sending")];
  const [status, bar] = sending.children;
  const fail = (text) => {
    const notice = Object.assign(document.createElement("div"), { className: "notice bad", role: "alert" });
    notice.append(Object.assign(document.createElement("p"), { textContent: text }));
    find("#problem").replaceChildren(notice);
    notice.scrollIntoView({ block: "nearest" });
    sending.hidden = true;
    button.disabled = false;
  };
  file.addEventListener("change", () => {
    const chosen = file.files[0];
    find("#chosen").textContent = chosen?.name ?? "No file is chosen";
    file.setCustomValidity(chosen?.size > file.dataset.limit ? "That file is over the limit. Is it the right one?" : "");
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const request = new XMLHttpRequest(); // fetch does not report an upload's progress
    request.upload.onprogress = ({ loaded, total }) => {
      bar.value = loaded / total;
      status.textContent = loaded < total ? `Uploading: ${Math.floor(100 * bar.value)}%` : "Uploaded. Checking…";
    };
    request.onerror = () => fail("The upload did not reach the server. Try again.");
    request.onload = () => {
      if (request.status === 200) return location.assign(request.responseURL);
      const said = parse(request.responseText).querySelector("[role=alert]")?.textContent.trim();
      fail(said ?? `The server answered ${request.status}. Try again.`);
    };
    request.open("POST", form.action);
    find("#problem").replaceChildren();
    button.disabled = true;
    sending.hidden = false;
    request.send(new FormData(form));
  });
}

// What starts is what the dry run showed, so an edit to the terms calls for a new one.
function requireFreshDryRun(start) {
  const button = start.querySelector("button");
  start.addEventListener("submit", () => (button.disabled = true));
  find("#terms").addEventListener("input", () => {
    button.disabled = true;
    start.querySelector("[role=status]").textContent = "The terms have changed. Show the dry run again.";
  });
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("#theme")) switchTheme();
  if (target.closest("[data-copy]")) copy(target.closest("[data-copy]"));
});

document.addEventListener("DOMContentLoaded", () => {
  const features = { "#live": keepLive, "[data-upload]": uploadWithProgress, "#start": requireFreshDryRun };
  for (const [selector, begin] of Object.entries(features)) if (find(selector)) begin(find(selector));
});
