// Both runs' curves of each metric, overlaid.
"use strict";

JSON.parse(document.getElementById("data").textContent).forEach((metric, number) => {
  function side(name, shade, width) {
    const { steps, values, taken } = metric[name];
    const color = plotting.colour(shade);
    // A value between two gaps makes no line, so it gets a small dot.
    const isAlone = (i) => (values[i - 1] ?? null) === null && (values[i + 1] ?? null) === null;
    const size = steps.map((step, i) => (step === taken[0] ? 8 : isAlone(i) ? 4 : 0));
    const marker = { color, size, opacity: 1, line: { width: 0 } };
    const hovertemplate = `${name}: %{y:.6~g}<extra></extra>`;
    return { x: steps, y: values, mode: "lines+markers", line: { color, width }, marker, hovertemplate };
  }

  plotting.add(`metric-${number}`, () => ({
    traces: [side("base", "main", 2.6), side("experimental", "best", 1.6)],
    layout: { xaxis: plotting.axis(metric.axis), yaxis: plotting.axis(""), hovermode: "x unified" },
  }));
});
