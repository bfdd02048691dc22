// The recent requests. A row opens to tell what was called, who decided, and why.

import { amount, duration, element, joules, message, setText } from "./text.js";

// A title, and how grave it is.
const OUTCOMES = {
  stop: ["answered"],
  tool_calls: ["called a tool"],
  length: ["cut at its limit", "warning"],
  cancelled: ["cancelled"],
  left: ["left while waiting", "warning"],
  expired: ["expired waiting", "bad"],
  busy: ["refused: queue full", "bad"],
  too_large: ["refused: too large", "bad"],
  context_exceeded: ["refused: too long", "bad"],
  invalid_request: ["refused: invalid", "bad"],
  unsupported: ["refused: not supported", "bad"],
  template: ["refused by the template", "bad"],
  unauthorized: ["refused: token", "bad"],
  forbidden: ["refused: origin", "bad"],
};
const DECIDERS = { matcher: "The matcher, without the model", model: "The model", guard: "The guard" };
const rows = new Map();

function outcomeOf({ outcome, verdict, trace }) {
  if (outcome === "stop" && trace?.results.some((call) => call.error)) return ["a call failed", "bad"];
  if (outcome === "stop" && verdict) return [verdict, "warning"];
  return OUTCOMES[outcome] ?? [`failed: ${outcome.replaceAll("_", " ")}`, "bad"];
}

function effectOf(call) {
  const targets = [...call.targets, ...(call.more_targets ? [`${call.more_targets} more`] : [])];
  return `${call.action ?? call.tool} ${targets.join(", ")}`.trim();
}

// The daemon withholds a value that may be the user's own words.
function callLine(call) {
  const values = Object.entries(call.arguments).map(([name, value]) => `${name}: ${value ?? "…"}`);
  const notes = [call.action && call.tool, ...values].filter(Boolean).join(" · ");
  return [effectOf(call), call.error ? element("b", "", ` failed: ${call.error}`) : "", element("small", "", notes && `\n${notes}`)];
}

function timeSpent({ waited_s, timing }) {
  const parts = { waiting: waited_s, "on the prompt": timing?.prompt_s, "on the answer": timing?.decode_s, suspended: timing?.suspended_s };
  return Object.entries(parts).filter(([, seconds]) => seconds >= 0.05).map(([name, seconds]) => `${amount(seconds, " s")} ${name}`).join(", ");
}

function facts(result) {
  const { trace, usage, words } = result, lines = (calls) => (calls ?? []).map(callLine);
  const entries = Object.entries({
    Said: [words?.said],
    "Results of": lines(trace?.results),
    Results: words?.results ?? [],
    "Decided by": [DECIDERS[trace?.decided_by]],
    Why: [result.why && message(result.why)],
    Called: [...lines(trace?.calls), trace?.more_calls && `and ${trace.more_calls} more`],
    "In full": words?.calls ?? [],
    "Awaits a yes": lines(trace?.held),
    Answered: [words?.answer],
    Error: [result.error && message(words?.error || result.error)],
    Time: [timeSpent(result) || (result.total_s !== null && amount(1000 * result.total_s, " ms", 0))],
    Tokens: [usage?.prompt_tokens && `${usage.prompt_tokens} in the prompt (${usage.cached_tokens} cached), ${usage.completion_tokens} written`],
    Cache: [usage?.cache_miss && `Prefilled because ${usage.cache_miss}`],
  });
  return entries.flatMap(([title, all]) => {
    const values = all.filter(Boolean).map((value) => element("dd", "", ...[value].flat()));
    return values.length ? [element("dt", "", title), ...values] : [];
  });
}

function newRow(result) {
  const [title, tone = ""] = outcomeOf(result), { trace } = result;
  const calls = [trace?.calls, trace?.held, trace?.results].find((each) => each?.length) ?? [];
  const headline = element("span", "headline", element("span", `outcome ${tone}`, title), ` ${calls.map(effectOf).join("; ")}`);
  return element("details", "", element("summary", "", headline, element("span", "figures")), element("dl"));
}

function figures(result, now) {
  const cost = joules(result.joules, result.estimated_joules);
  return [
    result.count > 1 && `${result.count} times`,
    result.total_s !== null && `took ${amount(result.total_s, " s")}`,
    cost !== "–" && `${cost} J`,
    `${duration(now - result.time)} ago`,
  ].filter(Boolean).join(" · ");
}

// Rows are kept from one poll to the next, so that they stay open, focused and selected.
export function showRequests(list, status) {
  const results = new Map([...status.requests].reverse().map((result) => [`${status.started} ${result.number}`, result]));
  for (const [key, { row }] of rows) {
    if (results.has(key)) continue;
    row.remove();
    rows.delete(key);
  }
  [...results].forEach(([key, result], at) => {
    if (!rows.has(key)) rows.set(key, { row: newRow(result) });
    const kept = rows.get(key), words = JSON.stringify(result.words);
    if (kept.words !== words) kept.row.querySelector("dl").replaceChildren(...facts(result));
    kept.words = words;
    if (list.children[at] !== kept.row) list.insertBefore(kept.row, list.children[at] ?? null);
    setText(kept.row.querySelector(".figures"), figures(result, status.time));
  });
}
