// A speech model's trial: the recording plays beside its subtitles, which can be downloaded.

const LANGUAGES =
  "af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw he hi hr ht hu hy id is " +
  "it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my ne nl nn no oc pa pl ps pt ro ru sa sd si sk " +
  "sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk ur uz vi yi yo yue zh";

function listLanguages(select) {
  const names = new Intl.DisplayNames("en", { type: "language" });
  const options = LANGUAGES.split(" ").map((code) => new Option(names.of(code), code));
  select.append(...options.sort((a, b) => a.text.localeCompare(b.text)));
}

const secondsOf = (time) => time.split(":").reduce((sum, part) => sum * 60 + Number(part), 0);

// The server's WebVTT, in which a cue is a line of times and then its text.
function readCues(vtt) {
  return [...vtt.matchAll(/^(\S+) --> (\S+)\n((?:.+\n)+)/gm)].map(([, start, end, lines]) => ({
    start,
    end,
    text: lines.slice(0, -1).replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&"),
  }));
}

// SubRip has no escapes, so what looks like markup is written at full width, as the server does.
function asSrt(cues) {
  const safe = (text) => text.replace(/<(?=[^]*>)/g, "＜").replaceAll("-->", "--＞").replace(/\{(?=\\|[ -~]:)/g, "｛");
  const times = (cue) => `${cue.start} --> ${cue.end}`.replaceAll(".", ",");
  return cues.map((cue, index) => `${index + 1}\n${times(cue)}\n${safe(cue.text)}\n\n`).join("");
}

function setBlob(node, property, blob) {
  URL.revokeObjectURL(node[property]);
  node[property] = URL.createObjectURL(blob);
}

function cueButton(cue, player) {
  const button = element("button", { type: "button", className: "cue plain" });
  button.append(element("time", { textContent: cue.start.replace(/^00:|\..*/g, "") }), element("span", { textContent: cue.text, dir: "auto" }));
  Object.assign(button.dataset, { start: secondsOf(cue.start), end: secondsOf(cue.end) });
  button.onclick = () => {
    player.currentTime = button.dataset.start;
    player.play().catch(() => {});
  };
  return button;
}

function markSpokenCues(player, reply) {
  // The player rounds the time that a click sets.
  const now = player.currentTime + 0.0005;
  for (const cue of reply.querySelectorAll(".cue")) {
    const isSpoken = cue.dataset.start <= now && now < cue.dataset.end;
    if (isSpoken && !cue.ariaCurrent) reply.scrollTop = cue.offsetTop - reply.clientHeight / 3;
    cue.ariaCurrent = isSpoken ? "true" : null;
  }
}

function offerDownloads(form, recording, vtt) {
  for (const [kind, text] of Object.entries({ vtt, srt: asSrt(readCues(vtt)) })) {
    const link = find(`.downloads .${kind}`, form);
    link.download = `${recording.name.replace(/(.)\.[^.]*$/, "$1")}.${kind}`;
    setBlob(link, "href", new Blob([text], { type: kind === "vtt" ? "text/vtt" : "application/x-subrip" }));
  }
  find(".downloads", form).hidden = false;
}

async function runSpeech(model, form, signal) {
  const { recording, language, translate } = form.elements;
  const [player, reply] = [find("video", form), find(".reply", form)];
  const file = recording.files[0];
  const start = performance.now();
  find(".downloads", form).hidden = player.hidden = true;
  // It stays hidden for a kind of file that the browser cannot play.
  player.onloadedmetadata = () => {
    player.hidden = false;
    player.classList.toggle("sound", !player.videoWidth);
  };
  player.ontimeupdate = () => markSpokenCues(player, reply);
  setBlob(player, "src", file);

  const body = new FormData();
  const fields = { model: model.name, language: language.value, response_format: "vtt", stream: "true", file };
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const path = translate.checked ? "v1/audio/translations" : "v1/audio/transcriptions";
  for await (const event of readEvents(await request(path, { method: "POST", body, signal }))) {
    for (const cue of readCues(event.delta ?? "")) addToReply(reply, ".answer", cueButton(cue, player));
    if (!reply.hidden) setText(find(".progress", form), "Transcribing");
    if (event.type === "transcript.text.done" && !reply.hidden) offerDownloads(form, file, event.text);
  }
  return `${reply.hidden ? "No speech found," : "Done"} in ${secondsSince(start)}`;
}
