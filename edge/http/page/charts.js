// A line over the last minutes. A missing reading is a gap, never a zero.

const SPAN_SECONDS = 300;
const LEFT = 36, TOP = 10, BOTTOM = 18;

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= value);
}

export function drawChart(svg, status, field, limit = null) {
  const { width, height } = svg.getBoundingClientRect();
  const points = status.history.filter((point) => status.time - point.time <= SPAN_SECONDS);
  const top = roundUp(1.05 * Math.max(1, limit ?? 0, ...points.map((point) => point[field] ?? 0)));
  const x = (time) => width - 1 - ((status.time - time) / SPAN_SECONDS) * (width - 1 - LEFT);
  const y = (value) => height - BOTTOM - (value / top) * (height - BOTTOM - TOP);
  const rule = (value, kind) => shape("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value), class: kind });
  const line = points.map((point, index) => {
    if (point[field] === null) return "";
    const place = `${x(point.time).toFixed(1)} ${y(point[field]).toFixed(1)}`;
    return (points[index - 1]?.[field] ?? null) === null ? `M${place}h0` : `L${place}`;
  });
  svg.replaceChildren(
    ...[0, top / 2, top].flatMap((value) => [
      rule(value, "grid"),
      shape("text", { x: LEFT - 5, y: y(value) + 4, "text-anchor": "end" }, Number(value.toPrecision(3))),
    ]),
    shape("text", { x: LEFT, y: height - 3 }, `${SPAN_SECONDS / 60} min ago`),
    shape("text", { x: width, y: height - 3, "text-anchor": "end" }, "now"),
    ...(limit === null ? [] : [rule(limit, "limit")]),
    shape("path", { d: line.join("") }),
  );
}
