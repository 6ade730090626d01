// The pool that models share, as one bar with a part for each, and a row of figures for each.

const MEMBER_COLOURS = ["state", "weights", "scratch", "requests", "program"];

// Each has a `read` that gives its floor, and what it holds for requests and only as a cache.
function poolMembers(live) {
  const members = live.models.flatMap(({ name, kv_cache: kv }, index) =>
    kv.shared ? [{ name, read: (now) => now.models[index].kv_cache }] : [],
  );
  members.forEach((member, index) => (member.colour = MEMBER_COLOURS[index % MEMBER_COLOURS.length]));
  if (!live.media_cache.shared) return members;
  const read = ({ media_cache: cache }) => ({
    floor_bytes: cache.capacity_bytes,
    held_bytes: cache.pinned_bytes,
    cached_bytes: cache.used_bytes - cache.pinned_bytes,
    borrowed_bytes: cache.borrowed_bytes,
  });
  return [...members, { name: "Media cache", colour: "media", read }];
}

function makePoolMember(member, capacity) {
  const row = find("#pool tbody").appendChild(fromTemplate("member"));
  setText(find(".name", row), member.name);
  setColour(row, member.colour);
  const parts = ["held", "cached"].map((name) => {
    const part = find("#pool .bar").appendChild(element("div", { className: `part ${name}` }));
    setColour(part, member.colour);
    return [name, part];
  });
  return (live) => {
    const now = member.read(live);
    for (const [name, part] of parts) {
      setShare(part, now[`${name}_bytes`] / capacity);
      part.title = `${member.name}: ${formatBytes(now[`${name}_bytes`])} ${name}`;
    }
    for (const cell of row.querySelectorAll("td")) setText(cell, formatBytes(now[`${cell.className}_bytes`]));
  };
}

function makePool(live) {
  const capacity = live.pool.capacity_bytes;
  find("#pool").hidden = capacity === 0;
  find("#pool .bar").replaceChildren();
  find("#pool tbody").replaceChildren();
  if (capacity === 0) return [];
  const members = poolMembers(live);
  const showTotal = (now) => {
    const used = members.map(({ read }) => read(now)).reduce((sum, one) => sum + one.held_bytes + one.cached_bytes, 0);
    const text = `${formatBytes(Math.max(0, capacity - used))} free of ${formatBytes(capacity)}`;
    setText(find("#pool .faint"), (find("#pool .bar").ariaLabel = text));
  };
  return [...members.map((member) => makePoolMember(member, capacity)), showTotal];
}
