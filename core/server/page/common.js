// What the other scripts share. They are joined into one module, in the order of CMakeLists.txt.
// Text from the server or a model only ever becomes a text node or an attribute's value.

const find = (selector, within = document) => within.querySelector(selector);
const fromTemplate = (id) => find(`#${id}`).content.firstElementChild.cloneNode(true);

function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

// Leaves equal text alone, so that a selection lasts and a screen reader does not repeat it.
function setText(node, text) {
  if (node.textContent !== String(text)) node.textContent = text;
}

const setShare = (node, share) => node.style.setProperty("--share", Math.min(share, 1));
const setColour = (node, name) => node.style.setProperty("--colour", `var(--${name})`);

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const formatCount = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

// As `engine plan` writes them.
function formatBytes(bytes) {
  if (bytes < 2 ** 10) return `${bytes} B`;
  if (bytes < 2 ** 20) return `${(bytes / 2 ** 10).toFixed(1)} KiB`;
  if (bytes < 2 ** 30) return `${(bytes / 2 ** 20).toFixed(1)} MiB`;
  return `${(bytes / 2 ** 30).toFixed(2)} GiB`;
}

// The server's own words.
class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let apiKey = "";

// Paths are relative, so the page also works under a proxy's prefix.
async function request(path, options = {}) {
  const headers = { ...options.headers, ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const reply = await fetch(path, { ...options, headers, cache: "no-store" });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new Refusal(body?.error?.message ?? `${reply.status} ${reply.statusText}`, reply.status);
}
