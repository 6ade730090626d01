// The plans of the host and of each GPU as stacked bars, with their legends.

// As `engine plan` has them.
const GROUPS = [
  { name: "weights", colour: "weights" },
  { name: "KV cache", colour: "state" },
  { name: "working space", colour: "scratch" },
  { name: "requests", colour: "requests" },
  { name: "media cache", colour: "media" },
  { name: "overheads", colour: "program" },
];

const totalBytes = (items) => items.reduce((sum, item) => sum + item.bytes, 0);
const itemTitle = (item) => (item.model === undefined ? item.name : `${item.name} · ${item.model}`);

// What the bar's length stands for. A budget far above the plan would squeeze it to a sliver, so that part is cut short.
const barBytes = (plan) => (plan.budget_bytes > 3 * plan.planned_bytes ? 1.25 * plan.planned_bytes : plan.budget_bytes);

function makeSegment(group, item, plan) {
  const segment = element("div", { className: "segment", title: `${itemTitle(item)}: ${formatBytes(item.bytes)}` });
  const share = item.bytes / barBytes(plan);
  segment.append(element("span", { textContent: item.model ?? "" }));
  segment.classList.toggle("wide", share > 0.005);
  setShare(segment, share);
  setColour(segment, group.colour);
  return segment;
}

function makeSpare(plan) {
  const isShortened = barBytes(plan) < plan.budget_bytes;
  const text = `${formatBytes(plan.budget_bytes - plan.planned_bytes)} spare${isShortened ? "\nnot to scale" : ""}`;
  const spare = element("div", { className: isShortened ? "spare shortened" : "spare", title: text });
  spare.append(element("span", { textContent: text }));
  return spare;
}

function makeLegendEntry(group, items, segments) {
  const entry = fromTemplate("group");
  setColour(entry, group.colour);
  setText(find(".name", entry), capitalised(group.name));
  setText(find(".size", entry), formatBytes(totalBytes(items)));
  for (const item of items) {
    const size = formatBytes(item.bytes);
    find("dl", entry).append(element("dt", { textContent: itemTitle(item) }), element("dd", { textContent: size }));
  }
  const choose = (isChosen) => () => segments.forEach((segment) => segment.classList.toggle("chosen", isChosen));
  entry.onpointerenter = find("summary", entry).onfocus = choose(true);
  entry.onpointerleave = find("summary", entry).onblur = choose(false);
  return entry;
}

function drawPlan(plan, bar, legend) {
  bar.replaceChildren();
  legend.replaceChildren();
  for (const group of GROUPS) {
    const items = plan.items.filter((item) => item.bytes > 0 && item.group === group.name);
    if (items.length === 0) continue;
    items.sort((a, b) => b.bytes - a.bytes);
    const segments = items.map((item) => makeSegment(group, item, plan));
    bar.append(...segments);
    legend.append(makeLegendEntry(group, items, segments));
  }
  bar.append(makeSpare(plan));
}

function verdictOn(subject, margin) {
  return `${subject} is ${formatBytes(Math.abs(margin))} ${margin < 0 ? "over" : "under"} the plan`;
}

function makeGpu(gpu, index) {
  const card = fromTemplate("gpu");
  setText(find("h2", card), (card.ariaLabel = `GPU ${index}: ${gpu.name}`));
  drawPlan(gpu, find(".bar", card), find(".legend", card));
  for (const name of ["measured", "planned", "budget", "total"]) {
    setText(find(`.${name}`, card), formatBytes(gpu[`${name}_bytes`]));
  }
  setText(find(".source", card), `(${gpu.budget_source})`);
  setShare(find(".marker", card), gpu.measured_bytes / barBytes(gpu));
  const verdict = verdictOn("Its use", gpu.planned_bytes - gpu.measured_bytes);
  setText(find(".headroom", card), (find(".gauge", card).ariaLabel = verdict));
  return card;
}

function showPlan({ host, devices, notices }) {
  find("#gpus").replaceChildren(...devices.map(makeGpu));
  drawPlan(host, find("#bar"), find("#legend"));
  setText(find("#planned"), formatBytes(host.planned_bytes));
  setText(find("#budget"), formatBytes(host.budget_bytes));
  setText(find("#budget-source"), `(${host.budget_source})`);
  find("#notices").replaceChildren(...notices.map((notice) => element("li", { textContent: notice })));
}

function showResidency({ host, live }) {
  for (const [name, bytes] of [["resident", live.resident_bytes], ["peak", live.peak_resident_bytes]]) {
    setText(find(`#${name}`), formatBytes(bytes));
    setShare(find(`#${name}-marker`), bytes / barBytes(host));
  }
  const gauge = find("#bar").parentElement;
  const pixelsToBudget = gauge.clientWidth * (1 - live.peak_resident_bytes / barBytes(host));
  find("#budget-marker").classList.toggle("crowded", pixelsToBudget < 80);
  const verdict = verdictOn("The peak", host.planned_bytes - live.peak_resident_bytes);
  setText(find("#headroom"), verdict);
  gauge.ariaLabel = `${formatBytes(host.planned_bytes)} planned of ${formatBytes(host.budget_bytes)}. ${verdict}.`;
}
