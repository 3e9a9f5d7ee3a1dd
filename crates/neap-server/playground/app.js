// The playground: it records every step of an answer from the server's feed, and plays them at a pace that can be followed.
// Text from the server reaches the page only through `textContent` and `title`.

const $ = (id) => document.getElementById(id);
const SLIDERS = ["threshold", "editing_threshold", "temperature"];
/** Where each colour of the confidence scale ends. */
const LEVELS = [0.5, 0.7, 0.9, 0.99];
const TIERS = { g: "on the GPU", r: "in RAM", d: "on disk" };
const HASTY = { decoder: "2.1", threshold: 0.3, editing_threshold: 0 };
/** Each is a label, a prompt and any settings of its own. */
const TOY_EXAMPLES = [
  ["Story", "Tell a story about Mia the otter."],
  ["Watch it edit", "Tell a story about Mia the otter.", HASTY],
  ["One at a time", "Tell a story about Mia the otter.", { decoder: "2.0", threshold: 1 }],
  ["Count", "Count from 5 to 20."],
  ["Say hello", "Say hello in Chinese."],
];
const EXAMPLES = [
  ["Explain", "Why are neap tides weaker than spring tides?"],
  ["Watch it edit", "Write a limerick about an otter.", HASTY],
  ["Code", "Write a Python function that checks whether a number is prime."],
  ["Reckon", "What is 17 times 23? Show the working."],
];

let info, key = "", timer;
/** The conversation. Each turn has its question, its answer's final text and its steps. */
const turns = [];
/** The turn and step on show. */
const view = { turn: null, index: -1, playing: false };
/** Aborts the answer that is being written, if there is one. */
let writing = null;

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.floor(share * 100 + 1e-4)}%`;
const level = (confidence) => LEVELS.filter((limit) => confidence >= limit).length;
const currentStep = () => view.turn?.steps[view.index];

function showError(message) {
  Object.assign($("error"), { textContent: message ?? "", hidden: !message });
}

// The server

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) {
    $("login").hidden = false;
    $("key").focus();
    throw new Error(key ? "The server refused that key." : "");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the answer ended.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim())) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

async function connect() {
  try {
    info = await (await request("info")).json();
  } catch (error) {
    $("model").textContent = "";
    return showError(error.message);
  }
  showError(null);
  $("login").hidden = true;
  document.querySelector("main").hidden = false;
  $("routing").hidden = !info.experts;
  $("model").textContent = `${info.model} · ${count(info.layers, "layer")} · ${info.device}`;
  $("examples").replaceChildren(...(info.model === "toy" ? TOY_EXAMPLES : EXAMPLES).map(exampleButton));
  setSettings({ decoder: info.decoder });
  draw();
}

function exampleButton([label, prompt, settings]) {
  const button = Object.assign(element("button", "", label), { title: prompt });
  button.onclick = () => {
    if (writing) return;
    // Each starts a new chat: the toy loses its way after a few turns.
    forget(turns.length);
    if (settings) setSettings(settings);
    ask(prompt);
  };
  return button;
}

// Settings

/** Chooses a decoder, with its defaults for whatever else isn't given. */
function setSettings({ decoder, ...given }) {
  document.querySelector(`[name=decoder][value="${decoder}"]`).checked = true;
  for (const name of SLIDERS) {
    const value = given[name] ?? info.defaults[decoder][name];
    Object.assign($(name), { disabled: value === undefined, value: value ?? 1 });
  }
  labelSliders();
}

function settings() {
  const values = SLIDERS.filter((name) => !$(name).disabled).map((name) => [name, $(name).valueAsNumber]);
  return { decoder: document.querySelector("[name=decoder]:checked").value, ...Object.fromEntries(values) };
}

function labelSliders() {
  for (const slider of document.querySelectorAll(".slider input")) {
    const value = slider.valueAsNumber;
    const text = { pace: value > 0 ? `${value} ms` : "instant", temperature: value.toFixed(2) }[slider.id] ?? percent(value);
    slider.ariaValueText = slider.nextElementSibling.textContent = slider.disabled ? "never" : text;
  }
}

// The conversation

async function ask(question) {
  if (writing) return;
  const messages = turns.flatMap((turn) => [{ role: "user", content: turn.question }, { role: "assistant", content: turn.text }]);
  messages.push({ role: "user", content: question });
  const turn = addTurn(question);
  const body = { model: info.model, messages, stream: true, stream_options: { include_usage: true }, trace: true, ...turn.settings };
  writing = new AbortController();
  showError(null);
  watch(turn);
  try {
    const response = await request("v1/chat/completions", { method: "POST", body: JSON.stringify(body), signal: writing.signal });
    for await (const chunk of events(response)) record(turn, chunk);
  } catch (error) {
    if (error.name !== "AbortError") showError(error.message);
  }
  writing = null;
  turn.done = true;
  if (turn.steps.length > 0) {
    summarise(turn);
  } else {
    forget(1);
    $("prompt").value ||= question;
  }
  if (turn !== view.turn) drawAnswer(turn, turn.steps.length - 1);
  else if (view.index === turn.steps.length - 1) seek(view.index, false);
  drawControls();
}

function addTurn(question) {
  const [answer, summary] = [element("p", "answer"), element("p", "summary", "Reading the prompt…")];
  const nodes = [element("p", "question", question), answer, summary];
  $("log").append(...nodes);
  $("log").scrollTop = $("log").scrollHeight;
  turns.push({ question, text: "", steps: [], settings: settings(), done: false, answer, summary, nodes });
  return turns.at(-1);
}

function forget(number) {
  for (const turn of turns.splice(turns.length - number)) turn.nodes.forEach((node) => node.remove());
  view.turn = turns.at(-1) ?? null;
  seek((view.turn?.steps.length ?? 0) - 1, false);
}

function record(turn, { choices: [choice], step, usage }) {
  turn.text += choice?.delta?.content ?? "";
  turn.reason ??= choice?.finish_reason;
  turn.usage ??= usage;
  if (!step) return;
  // A long answer has thousands of steps, so each layer's pairs become one small array.
  step.experts = step.experts?.map(({ layer, used, tiers }) => {
    const tokens = new Uint16Array(tiers.length);
    for (const [expert, number] of used) tokens[expert] = number;
    return { layer, tokens, tiers };
  });
  turn.steps.push(step);
  turn.summary.textContent = `Writing: ${count(turn.steps.length, "step")} so far`;
  if (turn === view.turn && view.playing && !timer) advance();
  else drawControls();
}

function summarise(turn) {
  const sum = (field) => turn.steps.reduce((total, step) => total + step[field], 0);
  const tokens = turn.usage?.completion_tokens;
  const parts = [
    `${turn.usage ? count(tokens, "token") + " in" : "Stopped after"} ${count(turn.steps.length, "step")}`,
    sum("edited") > 0 && count(sum("edited"), "edit"),
    turn.usage && `${Number(((1000 * tokens) / sum("elapsed_ms")).toPrecision(3))} tokens/s`,
    turn.reason === "length" && "cut at the length limit",
  ];
  const replay = Object.assign(element("button", "", "Replay"), { onclick: () => watch(turn) });
  turn.summary.replaceChildren(element("span", "", parts.filter(Boolean).join(" · ")), replay);
  $("announcement").textContent = turn.text;
}

// Playing

/** Plays a turn from its start. */
function watch(turn) {
  if (view.turn) drawAnswer(view.turn, view.turn.steps.length - 1);
  view.turn = turn;
  seek(-1, true);
}

/** Step -1 is the block before any step: all masks. */
function seek(index, playing) {
  const last = (view.turn?.steps.length ?? 0) - 1;
  view.index = Math.max(-1, Math.min(index, last));
  view.playing = playing && !(view.turn.done && view.index === last);
  clearTimeout(timer);
  timer = view.playing ? setTimeout(advance, $("pace").valueAsNumber) : null;
  draw();
}

/** When the next step has not yet arrived, `record` takes over. */
function advance() {
  timer = null;
  const last = view.turn.steps.length - 1;
  if (view.index < last) seek($("pace").valueAsNumber > 0 ? view.index + 1 : last, true);
}

// Drawing

function draw() {
  const log = $("log"), followsEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  if (view.turn) drawAnswer(view.turn, view.index);
  if (followsEnd) log.scrollTop = log.scrollHeight;
  drawBlock();
  drawControls();
  drawExperts();
}

function slotsAt(turn, index) {
  if (index >= 0) return turn.steps[index].slots;
  const blank = Array(info.defaults[info.decoder].block_length).fill({});
  return (turn?.steps[0]?.slots ?? blank).map((slot) => (slot.state === "prompt" ? slot : { state: "mask", text: "" }));
}

/** How many of `slots` come before the answer's end. */
function lengthToEnd(slots) {
  const end = slots.findIndex((slot) => slot.end && slot.state !== "prompt");
  return end < 0 ? slots.length : end;
}

function classes({ state, confidence, fresh, special }) {
  return [state, confidence !== undefined && `c${level(confidence)}`, fresh && "fresh", special && "special"].filter(Boolean).join(" ");
}

function drawAnswer(turn, index) {
  const earlier = turn.steps.slice(0, Math.max(index, 0)).filter((step) => step.block_done).flatMap((step) => step.slots);
  const draft = [...earlier.map((slot) => ({ ...slot, fresh: false, was: undefined })), ...slotsAt(turn, index)];
  // The last step shows exactly the final text, which a length limit or Stop may have cut inside the block.
  const isFinal = turn.done && index === turn.steps.length - 1;
  const spans = [];
  let rest = turn.text;
  for (const slot of draft.slice(0, lengthToEnd(draft)).filter((slot) => slot.state !== "prompt" && !slot.special)) {
    if (isFinal && (slot.state === "mask" || !rest.startsWith(slot.text))) break;
    rest = rest.slice(slot.text.length);
    // The space before a word is left plain, so that each token reads as a piece of its own.
    const word = slot.text.trimStart();
    const span = element("span", classes({ ...slot, fresh: slot.fresh && !isFinal }), word);
    if (slot.state !== "mask") span.title = `${percent(slot.confidence)} confident`;
    if (slot.was !== undefined && !isFinal) span.prepend(element("del", "", spell(slot.was)));
    spans.push(slot.text.slice(0, slot.text.length - word.length), span);
  }
  turn.answer.replaceChildren(...spans, isFinal ? rest : "");
}

/** A token's text, made visible if it is blank or part of a character. */
function spell(text) {
  return text.replaceAll("\n", "↵").replaceAll("\t", "⇥").trim() || (text ? "␣" : "…");
}

function drawBlock() {
  const step = currentStep(), slots = slotsAt(view.turn, view.index), end = lengthToEnd(slots);
  const cells = slots.map((slot, position) => {
    const text = slot.state === "mask" ? slot.guess : slot.text;
    const cell = element("li", classes(slot) + (position > end ? " unused" : ""));
    if (slot.was !== undefined) cell.append(element("del", "", spell(slot.was)));
    if (text !== undefined) cell.append(element("span", "", spell(text)));
    if (slot.confidence !== undefined) cell.append(element("small", "", percent(slot.confidence)));
    cell.style.setProperty("--confidence", slot.confidence ?? 0);
    cell.title = slot.state + (text === undefined ? "" : `: ${JSON.stringify(text)}`);
    return cell;
  });
  $("block").replaceChildren(...cells);
  $("block").classList.toggle("running", Boolean(step));
  $("block").style.setProperty("--threshold", view.turn?.settings.threshold ?? 0);
  $("block-title").textContent = step ? `Block ${step.block + 1}, step ${step.block_step + 1}` : "The block";
  $("cost").textContent = step ? `One pass of the network: ${step.elapsed_ms.toFixed(1)} ms` : "";
  $("story").textContent = step ? describe(step, view.turn.settings.threshold) : "Every position after the prompt starts as a mask.";
}

function describe({ slots, filled, edited, block_done }, threshold) {
  const masks = slots.filter((slot) => slot.state === "mask").length;
  const wasForced = slots.some((slot) => slot.fresh && slot.state === "filled" && slot.confidence <= threshold);
  const fills = wasForced
    ? `Too few guesses passed ${percent(threshold)}, so it kept the surest${filled > 1 ? ` ${filled}` : ""}.`
    : `It kept ${filled} ${filled === 1 ? "guess" : "guesses"} that passed ${percent(threshold)}.`;
  const parts = [
    filled > 0 && fills,
    edited > 0 && `It changed its mind about ${count(edited, "token")}.`,
    filled + edited === 0 && "It read the block again and changed nothing.",
    block_done ? "The block is final." : masks > 0 && `${count(masks, "mask")} to go.`,
  ];
  return parts.filter(Boolean).join(" ");
}

function drawControls() {
  const steps = view.turn?.steps.length ?? 0, position = `Step ${view.index + 1} of ${steps}`;
  Object.assign($("scrubber"), { max: steps, value: view.index + 1, ariaValueText: position });
  for (const id of ["scrubber", "back", "play", "forward"]) $(id).disabled = steps === 0;
  for (const id of ["again", "clear"]) $(id).disabled = Boolean(writing) || turns.length === 0;
  $("position").textContent = steps ? position : "";
  $("play").textContent = view.playing ? "Pause" : "Play";
  $("send").textContent = writing ? "Stop" : "Send";
  drawTimeline();
}

/** Clears a canvas, and returns a pen that works in CSS pixels and fills on device pixels. */
function penFor(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas, snap = (length) => Math.round(length * devicePixelRatio);
  Object.assign(canvas, { width: snap(width), height: snap(height) });
  const context = canvas.getContext("2d");
  const fill = (colour, alpha, x, y, across, down) => {
    Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
    context.fillRect(snap(x), snap(y), Math.max(snap(x + across) - snap(x), 1), Math.max(snap(y + down) - snap(y), 1));
  };
  const write = (text, x, y) => {
    const { color, fontFamily } = getComputedStyle($("usage"));
    Object.assign(context, { fillStyle: color, globalAlpha: 1, font: `${snap(11)}px ${fontFamily}`, textBaseline: "middle" });
    context.fillText(text, snap(x), snap(y));
  };
  return { width, height, fill, write };
}

/** The canvases take their colours from the legends, and so from the theme. */
const ink = (name) => getComputedStyle($(`ink-${name}`)).color;

/** The first column is the block before any step. A short answer leaves the rest empty. */
const timelineColumns = () => Math.max((view.turn?.steps.length ?? 0) + 1, 8);

function drawTimeline() {
  const { width, height, fill, write } = penFor($("timeline")), steps = view.turn?.steps ?? [];
  const scale = [...$("scale").children].map((swatch) => getComputedStyle(swatch).borderBottomColor);
  const [mask, edit, text] = [ink("mask"), ink("edit"), getComputedStyle(document.body).color];
  const columns = timelineColumns(), across = width / columns, gap = Math.min(Math.floor(across / 8), 3);
  const top = 16, tall = height - top - 5, bar = Math.max(across - gap, 1);
  let block = -1, labelEnd = 0;
  // Where steps outnumber pixels, only some are drawn.
  for (let index = -1; index < steps.length; index += Math.ceil(columns / Math.max(width, 1))) {
    const slots = slotsAt(view.turn, index), end = lengthToEnd(slots), down = tall / slots.length, x = (index + 1) * across;
    slots.forEach((slot, position) => {
      if (slot.state === "prompt") return;
      const colour = { mask, edited: edit }[slot.state] ?? scale[level(slot.confidence)];
      const alpha = (slot.fresh || slot.state === "mask" ? 1 : 0.55) * (position > end ? 0.3 : 1) * (index > view.index ? 0.45 : 1);
      fill(colour, alpha, x, top + position * down, bar, down);
    });
    if (block === (steps[index]?.block ?? 0)) continue;
    block = steps[index]?.block ?? 0;
    if (x < labelEnd) continue;
    fill(text, 0.5, x, 0, 1, top - 3);
    write(`block ${block + 1}`, x + 5, 6);
    labelEnd = x + 56;
  }
  fill(text, 1, (view.index + 1) * across, height - 3, Math.max(bar, 2), 3);
  // The scrubber's thumb, 16 pixels wide, sits under the middle of its step's column.
  Object.assign($("scrubber").style, { marginLeft: `${bar / 2 - 8}px`, width: `${(steps.length || columns - 1) * across + 16}px` });
}

const LABEL_WIDTH = 50;
const layersOnShow = () => (currentStep()?.experts?.length ? currentStep().experts : info.experts.layers);

function drawExperts() {
  if (!info.experts) return;
  const layers = layersOnShow(), down = Math.max(6, Math.min(20, Math.floor(150 / layers.length)));
  $("experts").style.height = `${layers.length * down}px`;
  const { width, fill, write } = penFor($("experts")), across = (width - LABEL_WIDTH) / info.experts.per_layer;
  const tiers = Object.fromEntries(Object.keys(TIERS).map((tier) => [tier, { colour: ink(tier), held: 0, used: 0 }]));
  const busiest = Math.max(1, ...layers.map(({ tokens = [] }) => Math.max(...tokens))), gap = across > 6 ? 2 : 0;
  const rowsPerLabel = Math.ceil(16 / down);
  layers.forEach(({ layer, tokens, tiers: letters }, row) => {
    if (row % rowsPerLabel === 0 && row + rowsPerLabel <= layers.length) write(`layer ${layer}`, 0, row * down + Math.max(down / 2 - 1, 5));
    [...letters].forEach((letter, expert) => {
      const tier = tiers[letter], load = tokens?.[expert] ?? 0;
      tier.held += 1;
      tier.used += load > 0;
      const alpha = load > 0 ? 0.38 + 0.62 * Math.sqrt(load / busiest) : 0.1;
      fill(tier.colour, alpha, LABEL_WIDTH + expert * across, row * down, across - gap, down - Math.max(gap, 1));
    });
  });
  for (const [letter, { held, used }] of Object.entries(tiers)) $(`tier-${letter}`).textContent = held ? `${used} of ${held} in use` : "empty";
  const { per_token, per_layer } = info.experts;
  $("usage").textContent = `In each layer, a token takes ${per_token} of ${per_layer}`;
  $("pointed").textContent = "Stronger colour, more tokens";
}

function pointAtExpert({ offsetX, offsetY, target }) {
  const layers = layersOnShow(), row = layers[Math.floor((offsetY / target.clientHeight) * layers.length)];
  const expert = Math.floor(((offsetX - LABEL_WIDTH) / (target.clientWidth - LABEL_WIDTH)) * info.experts.per_layer);
  if (!row?.tiers[expert]) return;
  $("pointed").textContent = `Layer ${row.layer}, expert ${expert}, ${TIERS[row.tiers[expert]]}: ${count(row.tokens?.[expert] ?? 0, "token")}`;
}

// Events

function showTheme(isDark) {
  $("theme").ariaPressed = String(isDark);
  if (info) draw();
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.onchange = () => document.documentElement.dataset.theme ?? showTheme(systemIsDark.matches);
$("theme").onclick = () => {
  const isDark = $("theme").ariaPressed !== "true";
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  showTheme(isDark);
};
$("login").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  connect();
};
$("composer").onsubmit = (event) => {
  event.preventDefault();
  const question = $("prompt").value;
  if (writing) return writing.abort();
  if (!question.trim()) return;
  $("prompt").value = "";
  ask(question);
};
$("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!writing) $("composer").requestSubmit();
};
$("again").onclick = () => {
  const { question } = turns.at(-1);
  forget(1);
  ask(question);
  $("send").focus({ preventScroll: true });
};
$("clear").onclick = () => {
  forget(turns.length);
  showError(null);
  $("prompt").focus();
};
$("reset").onclick = () => setSettings({ decoder: info.decoder });
$("decoders").onchange = ({ target }) => setSettings({ decoder: target.value, temperature: $("temperature").valueAsNumber });
$("scrubber").oninput = () => seek($("scrubber").valueAsNumber - 1, false);
$("back").onclick = () => seek(view.index - 1, false);
$("forward").onclick = () => seek(view.index + 1, false);
$("play").onclick = () => {
  const isAtEnd = view.turn.done && view.index === view.turn.steps.length - 1;
  seek(isAtEnd ? -1 : view.index, !view.playing);
};
$("timeline").onpointerdown = $("timeline").onpointermove = ({ buttons, offsetX, target }) => {
  if (buttons === 1 && view.turn) seek(Math.floor((offsetX / target.clientWidth) * timelineColumns()) - 1, false);
};
$("experts").onpointerdown = $("experts").onpointermove = pointAtExpert;
$("experts").onpointerleave = ({ pointerType }) => pointerType === "mouse" && drawExperts();
document.addEventListener("input", labelSliders);
document.addEventListener("keydown", ({ key }) => key === "Escape" && writing?.abort());
addEventListener("resize", () => info && [drawTimeline(), drawExperts()]);

showTheme(systemIsDark.matches);
connect();
