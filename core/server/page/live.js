// Asks for /memory once a second, and shows what changes.

const POLL_MILLISECONDS = 1000;
const HISTORY_LENGTH = 60;

// Each `make` function adds its part to the page, and returns a function that updates it from `live`.

function makeMeter(parent, name, colour, read) {
  const meter = parent.appendChild(fromTemplate("meter"));
  const track = find(".track", meter);
  setText(find(".name", meter), (track.ariaLabel = capitalised(name)));
  setColour(meter, colour);
  return (live) => {
    const { share, text, waiting } = read(live);
    setShare(track, share);
    track.ariaValueNow = Math.round(100 * share);
    setText(find(".reading", meter), (track.ariaValueText = text));
    setText(find(".line", meter), waiting ? `${formatCount(waiting)} waiting` : "");
  };
}

function bytesReading(used, capacity, waiting) {
  return { share: used / capacity, text: `${formatBytes(used)} of ${formatBytes(capacity)}`, waiting };
}

// Those of one model, whose queue shows who waits; or with no name, the shared ones.
function makeLedgerMeters(parent, ledgers, modelName) {
  return ledgers.flatMap(({ name, model, capacity_bytes }, index) => {
    if (model !== modelName || capacity_bytes === 0) return [];
    const read = ({ ledgers: { [index]: now } }) =>
      bytesReading(now.reserved_bytes, capacity_bytes, model === undefined ? now.waiting : 0);
    return makeMeter(parent, name, "requests", read);
  });
}

function makeQueue(queue, index) {
  const history = [];
  return (live) => {
    const now = live.models[index];
    if (history.push(now) > HISTORY_LENGTH) history.shift();
    const most = Math.max(4, ...history.map((past) => past.running + past.waiting));
    const first = HISTORY_LENGTH - history.length;
    // What waits is stacked on what runs.
    const heights = { running: (past) => past.running, waiting: (past) => past.running + past.waiting };
    for (const [name, height] of Object.entries(heights)) {
      const outline = history.map((past, i) => `${first + i},${1 - height(past) / most}`);
      find(`polygon.${name}`, queue).setAttribute("points", `${first},1 ${outline.join(" ")} ${HISTORY_LENGTH - 1},1`);
      setText(find(`[data-count=${name}]`, queue), formatCount(now[name]));
    }
  };
}

function makeModel(parent, report, index) {
  const model = { ...report.models[index], ...report.live.models[index] };
  const card = parent.appendChild(fromTemplate("model"));
  setText(find("h2", card), (card.ariaLabel = model.name));
  setText(find(".kind", card), model.kind);
  setText(find(".facts", card), `${plural(model.max_model_len, "token")} of context · ${model.max_num_seqs} at once`);
  setUpTrial(model, find("form", card));
  const readPool = (live) => {
    const share = live.models[index].kv_cache_usage;
    const whole = model.kv_cache.shared ? "what it can have" : plural(model.kv_cache_tokens, "token");
    return { share, text: `${Math.ceil(100 * share)}% of ${whole}` };
  };
  const meters = find(".meters", card);
  const showPlace = ({ models: { [index]: now } }) =>
    setText(find(".place", card), now.on_demand ? `On demand, ${now.resident ? "loaded" : "not loaded"}` : "");
  return [
    showPlace,
    makeQueue(find(".queue", card), index),
    ...(ranks(model) && !model.kv_cache_tokens ? [] : [makeMeter(meters, "KV cache", "state", readPool)]),
    ...makeLedgerMeters(meters, report.live.ledgers, model.name),
  ];
}

function makeLiveParts(report) {
  const [shared, models] = [find("#shared"), find("#models")];
  shared.replaceChildren();
  models.replaceChildren();
  const updates = [...makePool(report.live), ...makeLedgerMeters(shared, report.live.ledgers)];
  if (report.live.media_cache.capacity_bytes > 0 && !report.live.media_cache.shared) {
    const read = ({ media_cache: cache }) => bytesReading(cache.used_bytes, cache.capacity_bytes);
    updates.push(makeMeter(shared, "media cache", "media", read));
  }
  const most = report.server.max_connections;
  const readConnections = ({ connections }) => ({ share: connections / most, text: `${connections} of ${most}` });
  updates.push(makeMeter(shared, "connections", "requests", readConnections));
  return updates.concat(report.live.models.flatMap((_, index) => makeModel(models, report, index)));
}

let shown = {};

function show(report) {
  // The plan changes only when the server is started again.
  const plan = JSON.stringify([report.host, report.devices, report.models, report.server]);
  if (plan !== shown.plan) {
    showPlan(report);
    shown = { plan, updates: makeLiveParts(report) };
  }
  showResidency(report);
  for (const update of shown.updates) update(report.live);
}

function setState(state, text) {
  document.body.dataset.state = state;
  setText(find("#status"), text);
}

// Returns when a key has been given.
async function askForKey(refusal) {
  const form = find("#unlock");
  setState("locked", "Locked");
  setText(find(".error", form), apiKey ? refusal.message : "");
  find("main").hidden = true;
  form.hidden = false;
  form.elements.key.focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => resolve(event.preventDefault());
  });
  apiKey = form.elements.key.value;
  form.reset();
}

for (;;) {
  try {
    const report = await (await request("memory", { signal: AbortSignal.timeout(10 * POLL_MILLISECONDS) })).json();
    find("#unlock").hidden = true;
    find("main").hidden = false;
    show(report);
    setState("live", "Live");
  } catch (problem) {
    if (problem.status === 401) {
      await askForKey(problem);
      continue;
    }
    setState("lost", problem instanceof Refusal ? problem.message : "No answer from the server; trying again");
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  // Frames do not come to a hidden tab, so it asks for nothing.
  await new Promise(requestAnimationFrame);
}
