// Polls the daemon, shows its health and its figures, and sends the prompt box's question.

import { drawChart } from "./charts.js";
import { showRequests } from "./requests.js";
import { amount, duration, element, joules, setMessage, setText } from "./text.js";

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
  change_failed: ["Change failed", "warning"],
  hot: ["Hot", "warning"],
  meter_failing: ["Meter failing", "warning"],
};
const $ = (selector) => document.querySelector(selector);
let asking = null, heardAt = null;

function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
}

function notify(text) {
  setText($("#notice"), text ?? "");
  $("#notice").hidden = !text;
}

function showHealth(conditions) {
  const shown = conditions.length ? conditions : [{ state: "healthy" }];
  const looks = shown.map(({ state }) => CONDITIONS[state] ?? [state, "warning"]);
  // A screen reader hears only the titles, since a cause may count the seconds.
  const titles = looks.map(([title]) => title).join(", ");
  if (titles !== $("#spoken").textContent) {
    $("#spoken").textContent = titles;
    $("#health").replaceChildren(...looks.map(([title, tone]) => element("li", tone, element("b", "", title), element("span"))));
  }
  shown.forEach(({ cause }, at) => setMessage($("#health").children[at].lastChild, cause ? `: ${cause}.` : ""));
}

function showChart(name, status, field, value, unit, limit) {
  setText($(`#${name} b`), value === null ? "unknown" : amount(value, unit));
  drawChart($(`#${name} svg`), status, field, limit);
}

function show(status) {
  const now = status.telemetry, isEstimated = now.power_w === null && now.estimated_power_w !== null;
  const watts = isEstimated ? "estimated_power_w" : "power_w";
  setText($("#node"), now.node);
  setText($("#summary"), [
    `${now.model} on ${now.device ?? "no device yet"}`,
    `${now.mode} mode`,
    now.pace < 1 && `held to ${Math.round(100 * now.pace)}% of full speed`,
    now.busy ? `answering, ${now.queue} waiting` : "idle",
    now.energy_kwh !== null && `${now.energy_kwh.toFixed(3)} kWh in all`,
  ].filter(Boolean).join(" · "));
  notify(GOVERNOR_NOTICES[now.governor] ?? (now.throttled ? "Heat is holding the clocks down." : null));
  setText($("#power span"), isEstimated ? "Estimated power" : now.scope ? `Power (${now.scope})` : "Power");
  setMessage($("#why"), now.power_unknown ? `${isEstimated ? "Not measured" : "Unknown"}: ${now.power_unknown}.` : "");
  showChart("power", status, watts, now[watts], " W", now.max_watts);
  showChart("temperature", status, "temperature_c", now.temperature_c, " °C");
  showChart("speed", status, "tokens_per_s", status.history.at(-1).tokens_per_s, " tok/s");
  $("#attach").hidden = !status.sees;
  showRequests($("#requests"), status);
  const start = `the daemon started, ${duration(status.time - status.started)} ago`;
  setMessage($("#kept"), [
    status.requests.length ? `The latest since ${start}.` : `None since ${start}. A restart empties this list.`,
    status.shows_words ? "The words are kept in memory only." : "To see the words said, set `show_words`.",
  ].join(" "));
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
    if (status) showHealth(status.conditions);
    if (status?.telemetry) {
      show(status);
    } else {
      notify(isLocked && sessionStorage.getItem("token") ? "That token was refused." : null);
      $("#summary").textContent = "";
    }
    heardAt = new Date();
  } catch {
    const figures = heardAt && !$("main").hidden ? `, and the figures below are stale, from ${heardAt.toLocaleTimeString()}` : "";
    $("#health").hidden = false;
    document.body.classList.add("stale");
    notify(null);
    $("#summary").textContent = "";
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

function asDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read`));
    reader.readAsDataURL(file);
  });
}

async function ask(prompt) {
  const images = await Promise.all($("#attach").hidden ? [] : [...$("#pictures").files].map(asDataUrl));
  const response = await request("api/generate", { method: "POST", body: JSON.stringify({ prompt, images }), signal: asking.signal });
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
  setMessage($("#cost"), await ask($("#prompt").value).catch((error) => asking.signal.aborted ? "Stopped" : `Failed: ${error.message}`));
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
