// All that comes from the daemon is set as text, never as markup.

import { drawChart } from "./charts.js";

const POLL_MILLISECONDS = 1000, DOUBLE_TAP_MILLISECONDS = 500;
const GOVERNOR_NOTICES = {
  budget_too_low: "The watt budget is not above the idle power, so answers run at the slowest pace.",
  meter_lost: "The meter gives no reading, so the last safe pace is kept.",
  meter_slow: "The meter reports too seldom to steer by, so the watt budget is not held.",
};
// A title, and how grave it is.
const CONDITIONS = {
  healthy: ["Healthy", "good"],
  unreachable: ["Not answering", "bad"],
  stopping: ["Stopping", "bad"],
  stalled: ["Stalled", "bad"],
  damaged: ["Model damaged", "bad"],
  loading: ["Loading", "warning"],
  broker_unreachable: ["Broker unreachable", "warning"],
  replies_failing: ["Replies failing", "warning"],
  name_in_use: ["Name in use", "warning"],
  fallen_back: ["Fallen back", "warning"],
};
const OUTCOMES = {
  stop: "answered",
  tool_calls: "called a tool",
  length: "cut at its limit",
  cancelled: "cancelled",
  expired: "expired waiting",
  busy: "refused: queue full",
  too_large: "refused: too large",
  context_exceeded: "refused: too long",
  invalid_request: "refused: invalid",
  unsupported: "refused: not supported",
  template: "refused by the template",
};
const $ = (selector) => document.querySelector(selector);
const amount = (value, unit, digits = 1) => ((value ?? null) === null ? "–" : `${value.toFixed(digits)}${unit}`);
const joules = (measured, estimated) => (measured ?? null) === null && estimated ? `≈${amount(estimated, "")}` : amount(measured, "");
let asking = null, heardAt = null;

function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
}

function notify(text) {
  $("#notice").textContent = text ?? "";
  $("#notice").hidden = !text;
}

function showHealth(conditions) {
  const items = (conditions.length ? conditions : [{ state: "healthy" }]).map(({ state, cause }) => {
    const item = document.createElement("li"), title = document.createElement("b");
    [title.textContent, item.className] = CONDITIONS[state] ?? [state, "warning"];
    item.append(title, cause ? `: ${cause}.` : "");
    return item;
  });
  // Replacing the same words would make a screen reader repeat them.
  if (items.map((item) => item.textContent).join("") !== $("#health").textContent) $("#health").replaceChildren(...items);
}

function showChart(name, status, field, value, unit, limit) {
  $(`#${name} b`).textContent = value === null ? "unknown" : amount(value, unit);
  drawChart($(`#${name} svg`), status, field, limit);
}

function requestRow(result, now) {
  const seconds = now - result.time, { usage, timing } = result, row = document.createElement("tr");
  for (const text of [
    seconds < 100 ? amount(seconds, " s", 0) : seconds < 6000 ? amount(seconds / 60, " min", 0) : amount(seconds / 3600, " h", 0),
    OUTCOMES[result.outcome] ?? `failed: ${result.outcome.replaceAll("_", " ")}`,
    usage ? `${usage.cached_tokens}/${usage.prompt_tokens}` : "–",
    usage?.completion_tokens ?? "–",
    amount(timing && timing.prompt_s + timing.decode_s, " s"),
    joules(result.joules, result.estimated_joules),
  ]) row.insertCell().textContent = text;
  return row;
}

function show(status) {
  const now = status.telemetry, isEstimated = now.power_w === null && now.estimated_power_w !== null;
  const watts = isEstimated ? "estimated_power_w" : "power_w";
  $("#node").textContent = now.node;
  $("#summary").textContent = [
    `${now.model} on ${now.device ?? "no device yet"}`,
    `${now.mode} mode`,
    now.pace < 1 && `held to ${Math.round(100 * now.pace)}% of full speed`,
    now.busy ? `answering, ${now.queue} waiting` : "idle",
    now.energy_kwh !== null && `${now.energy_kwh.toFixed(3)} kWh in all`,
  ].filter(Boolean).join(" · ");
  notify(GOVERNOR_NOTICES[now.governor] ?? (now.throttled ? "Heat is holding the clocks down." : null));
  $("#power span").textContent = isEstimated ? "Estimated power" : now.scope ? `Power (${now.scope})` : "Power";
  $("#why").textContent = now.power_unknown && !isEstimated ? `Unknown: ${now.power_unknown}.` : "";
  showChart("power", status, watts, now[watts], " W", now.max_watts);
  showChart("temperature", status, "temperature_c", now.temperature_c, " °C");
  showChart("speed", status, "tokens_per_s", status.history.at(-1).tokens_per_s, " tok/s");
  $("#requests").replaceChildren(...status.requests.reverse().map((result) => requestRow(result, status.time)));
}

async function refresh() {
  try {
    const response = await request("status.json", { signal: AbortSignal.timeout(5000) });
    const isLocked = response.status === 401;
    $("#login").hidden = !isLocked;
    const status = isLocked ? null : await response.json();
    $("main").hidden = !status?.telemetry;
    $("#health").hidden = isLocked;
    document.body.classList.remove("stale");
    notify(isLocked && sessionStorage.getItem("token") ? "That token was refused." : null);
    if (status) showHealth(status.conditions);
    if (status?.telemetry) show(status);
    heardAt = new Date();
  } catch {
    const figures = heardAt && !$("main").hidden ? `, and the figures below are stale, from ${heardAt.toLocaleTimeString()}` : "";
    $("#health").hidden = false;
    document.body.classList.add("stale");
    notify(null);
    showHealth([{ state: "unreachable", cause: `the daemon cannot be reached${figures}` }]);
  }
}

async function* replyLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
  if (rest) yield rest;
}

async function ask(prompt) {
  const response = await request("api/generate", { method: "POST", body: JSON.stringify({ prompt }), signal: asking.signal });
  for await (const line of replyLines(response)) {
    const event = JSON.parse(line);
    if (event.error) throw new Error(event.error);
    $("#answer").append(event.response);
    if (event.done) {
      const cost = joules(event.energy?.joules, event.estimated_joules);
      const cut = event.done_reason === "length" ? "Cut at its limit: " : "";
      return `${cut}${event.eval_count} tokens in ${amount(event.total_duration / 1e9, " s")}${cost === "–" ? "" : `, ${cost} J`}`;
    }
  }
  throw new Error("the answer was cut off");
}

$("#ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (asking) return;
  asking = new AbortController();
  $("#answer").textContent = $("#cost").textContent = "";
  // Stop stands beside Ask, so that a second tap cannot land on it.
  [$("#send").disabled, $("#stop").hidden] = [true, false];
  $("#cost").textContent = await ask($("#prompt").value).catch((error) => asking.signal.aborted ? "Stopped" : `Failed: ${error.message}`);
  // Nor can it ask again after an answer that was quicker than the tap.
  $("#stop").hidden = true;
  await new Promise((resolve) => setTimeout(resolve, DOUBLE_TAP_MILLISECONDS));
  [$("#send").disabled, asking] = [false, null];
});
$("#stop").addEventListener("click", () => asking?.abort());
$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header carries bytes, so the token goes as UTF-8.
  sessionStorage.setItem("token", String.fromCharCode(...new TextEncoder().encode($("#token").value.trim())));
  refresh();
});

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
