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

  const curves = [metric.base.values, metric.experimental.values];
  plotting.add(`metric-${number}`, () => {
    const [above, below] = [1, -1].map((sign) => outliers.clip(curves, curves, sign, false));
    const { range, annotations } = above.range ? above : below;
    const yaxis = plotting.axis("", { range, autorange: !range });
    return {
      traces: [side("base", "main", 2.6), side("experimental", "best", 1.6)],
      layout: { xaxis: plotting.axis(metric.axis), yaxis, annotations, hovermode: "x unified" },
      doubleClick: "autosize",
    };
  });
});
